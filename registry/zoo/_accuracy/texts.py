"""Ordinary text of several lengths, to measure a model on."""

SENTENCES = (
    "Thank you very much.",
    "The film was a delight from beginning to end.",
    "Our train left Lisbon forty minutes late, and nobody told us why.",
    "Water boils at 100 degrees Celsius at sea level, and at about 70 on Mount Everest.",
    "I would not stay at this hotel again: the room was dirty and the staff were rude.",
    "Marie Curie, who was born in Warsaw in 1867, won two Nobel Prizes.",
    "Could you send me the report before Friday?",
    "Le marché ouvre à huit heures, même en hiver.",
    "The city council met on Tuesday to discuss the new bridge. Engineers said that the old one, "
    "built in 1932, could no longer carry heavy traffic, and that repairs would cost more than a "
    "replacement. Shop owners on both banks of the river fear that two years of work will keep "
    "their customers away, so the mayor promised a free ferry.",
)

PAIRS = (
    ("Who wrote the letter?", "The letter was written by Anna, my oldest friend."),
    ("When did the train leave?", SENTENCES[2]),
    ("Where was Marie Curie born?", SENTENCES[5]),
    ("At what temperature does water boil?", SENTENCES[3]),
    ("Did the guest like the hotel?", SENTENCES[4]),
    ("How do bees make honey?", SENTENCES[1]),
    ("A man is playing a guitar on the street.", "Someone is making music."),
    ("The shop is closed on Sundays.", "The shop is open every day."),
    ("What did the mayor promise?", SENTENCES[8]),
)

BATCHES = ((0,), (1, 2, 3), (4, 5, 6, 7), (8,))
"""Which of them go together. All but the longest of a batch are padded."""

PROMPTS = (SENTENCES[5], "The best way to learn a new language is to")
