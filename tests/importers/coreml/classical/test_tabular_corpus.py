import numpy as np
from numpy.testing import assert_allclose

from support.command_line import zoo
from support.coreml_tables import sigmoid
from zoo import Zoo
from zoo_coreml.library import coremltools


def test_create_ml_predicts_sleep_from_a_table(corpus, tmp_path):
    table = np.genfromtxt(corpus / "coreml/sleep/rows.csv", delimiter=",", names=True)
    np.savez(tmp_path / "in.npz", **{name: table[name] for name in table.dtype.names})
    zoo("import", corpus / "coreml/sleep/SleepCalculator.mlmodel", "--name", "sleep")
    zoo("run", "sleep", "--inputs", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    errors = np.load(tmp_path / "out.npz")["actualSleep"] - table["actualSleep"]
    assert np.sqrt(np.mean(errors**2)) < 200  # Seconds, in nights of about 30,000.
    with Zoo().session("sleep") as session:
        lone = session.run({"wake": 31500, "estimatedSleep": 9.0, "coffee": 6})["actualSleep"]
    assert_allclose(lone, errors[:1] + table["actualSleep"][:1])


def test_sentiment_is_a_logistic_regression_over_a_dictionary(corpus):
    path = corpus / "coreml/sentiment_polarity/SentimentPolarity.mlmodel"
    spec = coremltools().proto.Model_pb2.Model.FromString(path.read_bytes())
    vectorizing, predicting = spec.pipelineClassifier.pipeline.models
    words = vectorizing.pipeline.models[0].dictVectorizer.stringToIndex.vector
    weights = dict(zip(words, predicting.glmClassifier.weights[0].value, strict=True))
    texts = [{"great": 2, "love": 1}, {"terrible": 1, "worst": 2.5, "qqqq": 1}, {}]
    sums = [sum(weights.get(word, 0) * count for word, count in text.items()) for text in texts]
    expected = sigmoid(np.add(sums, predicting.glmClassifier.offset)[:, None] * [-1, 1])

    registry = Zoo()
    with registry.session(registry.import_model(str(path))) as session:
        together = session.run({"input": texts})
        alone = [session.run({"input": text})["classProbability"][0] for text in texts]
    assert list(together["classLabel"][:2]) == ["Pos", "Neg"]
    assert_allclose(together["classProbability"], expected, atol=1e-6)
    assert_allclose(alone, expected, atol=1e-6)
