"""Small tokenizers, in the files that real repositories have. None of this needs torch."""

import json
import string
from collections import Counter
from itertools import pairwise
from pathlib import Path

FRENCH = """
Paris est la capitale de la France . Le camembert est un fromage délicieux ! Le chat mange une
pomme , et l' enfant n' a pas d' école aujourd' hui . C' est l' été à Marseille : qu' il fait
beau ! Où est la ville ? Marie Curie est née en 1867 . J' aime le français et les œuvres de Hugo .
"""
ENGLISH = """
Paris is the capital of France . The cat sat on a mat , and my dog runs in the city ! I love this
good movie but not that bad film . Where does Ada live ? She lives in London and works at Acme .
Hello world : what is your name ? It was a great day . How many people live in Berlin ?
"""
CHARACTERS = string.ascii_letters + string.digits + string.punctuation + "àâçéèêëîïôùûœÀÇÉ"


def write_flaubert_tokenizer(folder) -> int:
    """Write FlauBERT's vocab.json and merges.txt, and give the size of the vocabulary."""
    merges = learn_merges([[*word[:-1], word[-1] + "</w>"] for word in FRENCH.split()])
    tokens = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{n}>" for n in range(10))]
    tokens += [character + end for character in CHARACTERS for end in ("", "</w>")]
    # fastBPE writes how often it saw each pair in a third column.
    lines = [f"{left} {right} {len(merges) - rank}" for rank, (left, right) in enumerate(merges)]
    return _write_bpe(Path(folder), tokens + ["".join(pair) for pair in merges], lines)


def write_bert_tokenizer(folder) -> int:
    """Write an uncased vocab.txt and tokenizer_config.json, and give the vocabulary's size."""
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    tokens += [f"##{ending}" for ending in (*letters, "ing", "ed")]
    tokens = list(dict.fromkeys(tokens + ENGLISH.lower().split()))
    _write(Path(folder, "vocab.txt"), "\n".join(tokens) + "\n")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    _write(Path(folder, "tokenizer_config.json"), json.dumps(settings))
    return len(tokens)


def write_roberta_tokenizer(folder) -> int:
    """Write a byte-level vocab.json and merges.txt, and give the size of the vocabulary."""
    merges = learn_merges([["Ġ", *word] for word in ENGLISH.split()])
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *alphabet, *map("".join, merges), "<mask>"]
    return _write_bpe(Path(folder), tokens, ["#version: 0.2", *map(" ".join, merges)])


def learn_merges(words):
    """Byte-pair merges, commonest first, that end with each word in one piece."""
    merges = []
    while counts := Counter(pair for word in words for pair in pairwise(word)):
        merges.append(best := counts.most_common(1)[0][0])
        for word in words:
            for at in range(len(word) - 1):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = ["".join(best)]
    return merges


def _write_bpe(folder, tokens, merges):
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    _write(folder / "vocab.json", json.dumps(vocabulary, ensure_ascii=False))
    _write(folder / "merges.txt", "\n".join(merges) + "\n")
    return len(vocabulary)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_sentencepiece(path, **options) -> None:
    """Train a small SentencePiece model."""
    import sentencepiece

    with Path(path).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter((ENGLISH + FRENCH + ENGLISH.lower()).strip().splitlines()),
            model_writer=file,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **{"vocab_size": 120} | options,
        )


def write_json(path, content) -> None:
    _write(Path(path), json.dumps(content))
