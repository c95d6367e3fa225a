"""Models that see, in the real loader, against transformers and timm.

The loader scales a picture in its own way, so these are given one that no scaling changes.
"""

from importlib.util import find_spec

import pytest
from PIL import Image

from support.media_models import noise_picture
from support.multimodal import save_dual_encoder, save_idefics
from support.tokenizers import write_sentencepiece
from support.transformers_js import exported, printed, scored
from zoo import Zoo
from zoo_importers._torchvision import import_torchvision

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def picture_at(tmp_path, width, height):
    (picture := noise_picture(width, height)).save(path := tmp_path / "picture.png")
    return picture, str(path)


def test_a_timm_classifier_gets_a_processor_and_imports_again(tmp_path):
    if not find_spec("timm"):
        pytest.skip("timm is not installed")
    import_torchvision()
    import timm

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    labels = ["cat", "dog", "owl"]
    timm.models._hub.save_for_hf(model, tmp_path / "source", model_config={"label_names": labels})
    recipe = timm.data.resolve_model_data_config(model)
    side = int(recipe["input_size"][1] / recipe["crop_pct"])
    picture, path = picture_at(tmp_path, side + 20, side)
    logits = model(timm.data.create_transform(**recipe)(picture)[None])[0]
    folder, expected = exported(tmp_path / "source"), scored(labels, logits.softmax(-1), 1e-5)
    assert printed(folder, path) == expected
    assert Zoo().session(Zoo().import_model(folder)).predict(image=path) == expected


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel"])
def test_labels_are_matched_by_one_graph_of_both_towers(tmp_path, kind):
    model, pictures, tokenizer = save_dual_encoder(source := tmp_path / "source", kind)
    if is_siglip := kind == "SiglipModel":  # Its own tokenizer comes with no tokenizer.json.
        for name in ("tokenizer.json", "tokenizer_config.json", "vocab.txt"):
            (source / name).unlink()
        write_sentencepiece(source / "spiece.model", vocab_size=90)
        options = {"model_input_names": ["input_ids"], "model_max_length": 64}
        tokenizer = transformers.SiglipTokenizer.from_pretrained(source, **options)
        tokenizer.save_pretrained(source)
    picture, path = picture_at(tmp_path, 24, 24)
    labels = ["a cat", "The Mat, again"]
    texts = [f"This is a photo of {label}." for label in labels]
    inputs = tokenizer(texts, padding="max_length" if is_siglip else True, return_tensors="pt")
    inputs.pop("token_type_ids", None)
    logits = model(**inputs, **pictures(picture, return_tensors="pt")).logits_per_image[0]
    expected = scored(labels, logits.sigmoid() if is_siglip else logits.softmax(-1))
    folder = exported(source)
    assert printed(folder, path, labels) == expected
    again = Zoo().session(Zoo().import_model(folder))
    assert again.predict(image=path, labels=labels) == expected


def test_a_question_about_a_picture_is_answered(tmp_path):
    model, processor = save_idefics(tmp_path / "source")
    (picture := Image.new("RGB", (72, 48), "teal")).save(path := str(tmp_path / "picture.png"))
    parts = [{"type": "image"}, {"type": "text", "text": "What is it?"}]
    messages = [{"role": "user", "content": parts}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=prompt, images=[picture], return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :]
    found = printed(exported(tmp_path / "source"), path, "What is it?", {"max_new_tokens": 4})
    assert found == processor.decode(written, skip_special_tokens=True)
