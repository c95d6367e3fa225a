"""Seeded models of CLIP's kind, against transformers' pipeline."""

import numpy as np
import pytest
from PIL import Image

from support.multimodal import save_dual_encoder, torch, transformers
from zoo import UsageError, Zoo
from zoo_plugins.tasks.examples import labels_of_a_picture

LABELS = ["cat", "the dog on the mat", "a river"]
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 67, 3), np.uint8))


class Pair:
    def __init__(self, folder, class_name):
        (source := folder / "source").mkdir()
        self.original, self.pictures, self.tokenizer = save_dual_encoder(source, class_name)
        self.source, self.zoo = source, Zoo(home=folder / "home")
        self.model = self.zoo.import_model(source, name="pair")
        self.session = self.zoo.session("pair")

    def text_vector(self, text):
        pads = self.original.config.model_type == "siglip" and "max_length"
        inputs = self.tokenizer(text, padding=pads, truncation=True, return_tensors="pt")
        inputs.pop("token_type_ids", None)
        with torch.no_grad():
            return self.original.get_text_features(**inputs).pooler_output[0].numpy()

    def picture_vector(self):
        with torch.no_grad():
            inputs = self.pictures(PICTURE, return_tensors="pt")
            return self.original.get_image_features(**inputs).pooler_output[0].numpy()


@pytest.fixture(scope="module", params=["CLIPModel", "SiglipModel"])
def pair(tmp_path_factory, request):
    made = Pair(tmp_path_factory.mktemp("pair"), request.param)
    with made.session:
        yield made


def test_the_import_is_proved_to_the_answer_in_two_graphs(pair):
    proof = pair.model.verification
    assert (proof.status, proof.covers, proof.items) == ("verified", "answers", 5)
    assert [graph.name for graph in pair.model.graphs] == ["text_model", "vision_model"]


@pytest.mark.parametrize("settings", [{}, {"hypothesis_template": "{} is on the mat"}])
def test_labels_get_the_scores_of_the_pipeline(pair, settings):
    pipe = transformers.ZeroShotImageClassificationPipeline(
        model=pair.original, image_processor=pair.pictures, tokenizer=pair.tokenizer, device="cpu"
    )
    expected = pipe(PICTURE, candidate_labels=LABELS, **settings)
    found = pair.session.predict(image=PICTURE, labels=LABELS, **settings)
    assert found == [each | {"score": pytest.approx(each["score"], 1e-3)} for each in expected]


def test_a_text_or_a_picture_alone_gives_its_vector(pair):
    texts = ["the cat", "the dog sat on the mat", "cat " * 200]
    with pytest.warns(UserWarning, match="too long"):
        found = list(pair.session.predict_many(texts))
    np.testing.assert_allclose(found, [pair.text_vector(text) for text in texts], atol=1e-4)
    found = pair.session.predict(image=PICTURE)
    np.testing.assert_allclose(found, pair.picture_vector(), atol=1e-4)


def test_the_tasks_of_features_give_the_same_vectors(pair):
    task, asked, expected = {
        "siglip": ("feature-extraction", {"text": "the cat"}, pair.text_vector("the cat")),
        "clip": ("image-feature-extraction", {"image": PICTURE}, pair.picture_vector()),
    }[pair.original.config.model_type]
    model = pair.zoo.import_model(pair.source, name="features", task=task)
    assert model.verification.covers == "answers"
    with pair.zoo.session("features") as session:
        np.testing.assert_allclose(session.predict(**asked), expected, atol=1e-4)


def test_an_export_that_is_imported_again_gives_the_same_scores(pair, tmp_path):
    pair.zoo.export("pair", folder := tmp_path / "export", verify=False)
    model = pair.zoo.import_model(folder, name="again")
    expected = pair.session.predict(image=PICTURE, labels=LABELS)
    with pair.zoo.session("again") as session:
        found = session.predict(image=PICTURE, labels=LABELS)
    assert found == [each | {"score": pytest.approx(each["score"], 1e-3)} for each in expected]
    assert "labels" in labels_of_a_picture(model).settings

    (folder / "logits_config.json").unlink()
    assert not labels_of_a_picture(pair.zoo.import_model(folder, name="unscaled")).settings


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"text": "cat"}, "given both"), ({"hypothesis_template": "a photo"}, "hypothesis_template")],
)
def test_what_cannot_be_matched_is_refused(pair, asked, message):
    with pytest.raises(UsageError, match=message):
        pair.session.predict(image=PICTURE, labels=LABELS, **asked)
