"""Seeded chat models that see, imported and asked as a user would, against `generate`."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support.multimodal import save_idefics, save_llava, torch
from zoo import UsageError, Zoo, ZooError

QUESTION = "what is the cat doing"
SAVERS = {"idefics": save_idefics, "llava": lambda folder: save_llava(folder, do_pad=True)}


def picture(width, height):
    cells = np.random.default_rng(width).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(cells).resize((width, height))


def turn(*parts, role="user"):
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": part}
        for part in parts
    ]
    return {"role": role, "content": content}


WIDE, TALL = picture(131, 57), picture(40, 97)


class Chat:
    def __init__(self, folder, save):
        (source := folder / "source").mkdir()
        self.original, self.processor = save(source)
        self.source, self.zoo = source, Zoo(home=folder / "home")
        self.model = self.zoo.import_model(source, name="chat")
        self.session = self.zoo.session("chat")

    def ours(self, **asked):
        return self.session.predict(max_new_tokens=8, **asked)

    def theirs(self, messages, pictures=None, **settings):
        inputs = self.processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=pictures,
        )
        return self.written(inputs, **settings)

    def written(self, inputs, **settings):
        with torch.no_grad():
            tokens = self.original.generate(**inputs, max_new_tokens=8, **settings)
        new = tokens[0, inputs["input_ids"].shape[1] :]
        return self.processor.decode(new, skip_special_tokens=True)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    made = {name: Chat(tmp_path_factory.mktemp(name), save) for name, save in SAVERS.items()}
    yield made
    for each in made.values():
        each.session.close()


@pytest.fixture(params=SAVERS)
def chat(chats, request):
    return chats[request.param]


def test_the_import_is_proved_to_the_answer_in_three_graphs(chat):
    proof = chat.model.verification
    assert chat.model.task == "image-text-to-text"
    assert (proof.status, proof.covers) == ("verified", "answers")
    assert {g.name: (g.inputs[0].name, g.outputs[0].name) for g in chat.model.graphs} == {
        "embed_tokens": ("input_ids", "inputs_embeds"),
        "vision_encoder": ("pixel_values", "image_features"),
        "decoder_model_merged": ("inputs_embeds", "logits"),
    }


def test_pictures_of_any_shape_get_the_tokens_of_generate(chat):
    pictures = [WIDE, TALL, picture(24, 24), picture(7, 5), picture(300, 4), picture(49, 73)]
    expected = [chat.theirs([turn(each, QUESTION)]) for each in pictures]
    assert [chat.ours(image=each, text=QUESTION) for each in pictures] == expected
    assert len(set(expected)) > 2


def test_one_text_is_about_all_pictures_or_about_none(chat):
    assert chat.ours(image=[WIDE, TALL], text=QUESTION) == chat.theirs([turn(WIDE, TALL, QUESTION)])
    assert chat.ours(text=QUESTION) == chat.theirs([turn(QUESTION)])


def test_messages_hold_pictures_in_every_usual_form(chat, tmp_path):
    WIDE.save(path := tmp_path / "wide.png")
    encoded = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    later = [turn("a cat", role="assistant"), turn("and this", TALL)]
    expected = chat.theirs([turn("see", WIDE, QUESTION), *later])
    for part, given in (
        ({"type": "image", "image": WIDE}, {}),
        ({"type": "image", "image": io.BytesIO(path.read_bytes())}, {}),
        ({"type": "image", "path": str(path)}, {}),
        ({"type": "image_url", "image_url": {"url": encoded}}, {}),
        ({"type": "image"}, {"image": path}),
    ):
        first = turn("see", WIDE, QUESTION)
        first["content"][1] = part
        assert chat.ours(messages=[first, *later], **given) == expected


def test_a_system_prompt_and_plain_messages_reach_a_template_of_parts(chat):
    expected = chat.theirs([turn("be brief", role="system"), turn(WIDE, QUESTION)])
    messages = [{"role": "user", "content": QUESTION}]
    assert chat.ours(messages=messages, image=WIDE, system="be brief") == expected


def test_a_raw_prompt_places_its_own_picture(chat):
    text = "look <image> and say"
    expected = chat.written(chat.processor(images=TALL, text=text, return_tensors="pt"))
    assert chat.ours(image=TALL, text=text, raw=True) == expected


@pytest.mark.parametrize("settings", [{"num_beams": 3}, {"repetition_penalty": 1.7}])
def test_settings_of_generation_are_followed(chat, settings):
    expected = chat.theirs([turn(WIDE, QUESTION)], **settings)
    assert chat.ours(image=WIDE, text=QUESTION, **settings) == expected


def test_the_answer_streams(chat):
    pieces = []
    answer = chat.ours(image=WIDE, text=QUESTION, on_text=pieces.append)
    assert "".join(pieces) == answer
    assert len(pieces) > 1


def test_splitting_can_be_limited_or_turned_off(chats):
    chat, messages = chats["idefics"], [turn(WIDE, QUESTION)]
    whole = chat.theirs(messages, {"do_image_splitting": False})
    fewer = chat.theirs(messages, {"size": {"longest_edge": 48}})
    assert chat.ours(messages=messages, do_image_splitting=False) == whole
    assert chat.ours(messages=messages, longest_edge=48) == fewer
    assert len({whole, fewer, chat.theirs(messages)}) == 3


def test_many_items_are_answered_as_each_alone_with_paths_from_their_file(chat, tmp_path):
    WIDE.save(tmp_path / "wide.png")
    TALL.save(tmp_path / "tall.png")
    lines = [
        {"image": "wide.png", "text": QUESTION},
        {"messages": [{"role": "user", "content": [{"type": "image", "path": "tall.png"}]}]},
        {"text": "the dog"},
        {"image": "tall.png", "text": "why"},
    ]
    (data := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = chat.session.predict_many(data, max_new_tokens=8)
    asked = [turn(WIDE, QUESTION), turn(TALL), turn("the dog"), turn(TALL, "why")]
    assert list(found) == [chat.theirs([each]) for each in asked]


def test_one_text_goes_with_each_item_that_has_none(chat):
    data = [WIDE, {"image": TALL, "text": "why"}, {"messages": [turn(TALL)]}]
    found = chat.zoo.run("chat", data=data, text=QUESTION, max_new_tokens=8).result
    asked = [turn(WIDE, QUESTION), turn(TALL, "why"), turn(TALL)]
    assert found == [chat.theirs([each]) for each in asked]
    with pytest.raises(UsageError, match="one --text"):
        chat.zoo.run("chat", data=data, text=["a", "b"])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"text": "see <image>", "image": WIDE}, "2 of <image>, and the pictures are 1"),
        ({"text": "see", "image": WIDE, "raw": True}, "0 of <image>"),
        ({"messages": [turn(None, "see")]}, "room for 1 more"),
        ({"text": "see", "image": WIDE, "do_image_splitting": True}, "whole"),
    ],
)
def test_a_picture_without_its_place_is_refused(chats, asked, message):
    with pytest.raises(UsageError, match=message):
        chats["llava"].ours(**asked)


def test_other_families_are_refused_by_name(chats, tmp_path):
    source = shutil.copytree(chats["llava"].source, tmp_path / "next")
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"model_type": "llava_next"}))
    with pytest.raises(ZooError, match="processor of the model type llava_next"):
        chats["llava"].zoo.import_model(source, task="image-text-to-text")


@pytest.mark.parametrize("dtype", ["float16", "int8", "int4"])
def test_a_variant_rounds_every_graph_and_is_measured_on_pictures(chats, dtype):
    chat = chats["idefics"]
    variant = chat.zoo.import_model("chat", dtype=dtype, floor=0.5)
    assert variant.verification.accuracy.measure == "same_next_token"
    assert variant.size < 0.9 * chat.model.size
    assert not [note for note in variant.notes if " not " in note and "judged" not in note]
