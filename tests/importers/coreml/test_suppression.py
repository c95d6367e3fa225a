"""Non-maximum suppression in its three forms, against the steps in NonMaximumSuppression.proto."""

import numpy as np
import pytest

from support import coreml_networks as networks
from support.checkpoint_imports import run
from support.coreml_imports import assert_close, computed, convert
from support.saved_programs import ct, mb, save_program
from zoo import Zoo
from zoo_coreml.evaluation import evaluate

RANDOM = np.random.default_rng(0)
BOXES = RANDOM.uniform(0.2, 0.6, (2, 40, 4)).astype(np.float32)
SCORES = RANDOM.random((2, 40, 3), np.float32) ** 3


def kept(boxes, scores, overlap, least, per_class):
    def suppresses(a, b):
        (x, y, w, h), (u, v, p, q) = boxes[a], boxes[b]
        wide = max(0, min(w, p, (w + p) / 2 - abs(x - u)))
        high = max(0, min(h, q, (h + q) / 2 - abs(y - v)))
        are_rivals = not per_class or scores[a].argmax() == scores[b].argmax()
        return are_rivals and wide * high / (w * h + p * q - wide * high) > overlap

    found = []
    for box in sorted(range(len(boxes)), key=lambda box: -scores[box].max()):
        if scores[box].max() >= least and not any(suppresses(top, box) for top in found):
            found.append(box)
    return np.array(found, int)


def padded(array, length, value=0):
    missing = max(length - len(array), 0)
    return np.pad(array, [(0, missing), *[(0, 0)] * (array.ndim - 1)], constant_values=value)


def layer_results(overlap, least, most, per_class):
    rows = []
    for boxes, scores in zip(BOXES, SCORES, strict=True):
        indices = kept(boxes, scores, overlap, least, per_class)[:most]
        # https://github.com/apple/coremltools/issues/1654
        indices = indices if len(indices) else scores.max(axis=1).argmax(keepdims=True)
        tables = padded(boxes[indices], most), padded(scores[indices], most)
        rows.append([*tables, padded(indices, most, -1), len(indices)])
    return [np.array(part) for part in zip(*rows, strict=True)]


SETTINGS = [(0.3, 0.2, 50, False), (0.3, 0.2, 50, True), (0.5, 0.0, 6, True), (0.5, 2.0, 3, False)]


@pytest.mark.parametrize("as_inputs", [False, True])
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_layer(settings, as_inputs):
    *numbers, per_class = settings
    fields = dict(zip(("iouThreshold", "scoreThreshold", "maxBoxes"), numbers, strict=True))
    builder, inputs = networks.one_layer(
        "NonMaximumSuppression",
        [BOXES, SCORES, *([number] for number in numbers if as_inputs)],
        outputs=("boxes", "scores", "indices", "count"),
        perClassSuppression=per_class,
        **({} if as_inputs else fields),
    )
    assert_close(networks.run(builder.spec, inputs), layer_results(*settings))


@pytest.mark.parametrize("target", [ct.target.iOS15, ct.target.iOS17])
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_operation_and_its_evaluation(tmp_path, settings, target):
    overlap, least, most, per_class = settings
    arrays, expected = {"boxes": BOXES, "scores": SCORES}, layer_results(*settings)
    given = {"iou_threshold": overlap, "max_boxes": most, "per_class_suppression": per_class}
    if target == ct.target.iOS15:
        given["score_threshold"] = least
    else:
        arrays = {name: array.swapaxes(1, 2).copy() for name, array in arrays.items()}
        boxes, scores, indices, _ = layer_results(overlap, -np.inf, most, per_class)
        expected = [boxes.swapaxes(1, 2), scores.swapaxes(1, 2), indices]

    def build(**inputs):
        return mb.non_maximum_suppression(**inputs, **given)

    assert_close(computed(tmp_path, build, arrays, target=target), expected)
    assert_close(evaluate(tmp_path / "model.mlpackage").run(arrays).values(), expected)


def suppression(per_class, low=0, high=-1):
    """As Ultralytics writes it."""
    spec = ct.proto.Model_pb2.Model(specificationVersion=5)
    for name, output, width in (("y0", "confidence", 3), ("y1", "coordinates", 4)):
        array = spec.description.input.add(name=name).type.multiArrayType
        array.dataType, array.shape[:] = array.FLOAT32, (40, width)
        array = spec.description.output.add(name=output).type.multiArrayType
        array.dataType = array.FLOAT32
        array.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
        array.shapeRange.sizeRanges.add(lowerBound=width, upperBound=width)
    params = spec.nonMaximumSuppression
    params.confidenceInputFeatureName, params.coordinatesInputFeatureName = "y0", "y1"
    params.confidenceOutputFeatureName = "confidence"
    params.coordinatesOutputFeatureName = "coordinates"
    params.iouThresholdInputFeatureName = "iouThreshold"
    params.confidenceThresholdInputFeatureName = "confidenceThreshold"
    params.iouThreshold, params.confidenceThreshold = 0.3, 0.4
    params.pickTop.perClass = per_class
    params.stringClassLabels.vector.extend(["cat", "dog", "owl"])
    return spec


def assert_keeps(outputs, indices, fewest=0):
    expected = [padded(table[0, indices], fewest) for table in (SCORES, BOXES)]
    assert_close([outputs["confidence"], outputs["coordinates"]], expected)


@pytest.mark.parametrize(("low", "high"), [(0, -1), (0, 2), (30, 30), (30, -1)])
def test_the_model_pads_and_cuts_to_its_declared_rows(tmp_path, low, high):

    spec = suppression(False, low, high)
    for feature in spec.description.input:
        feature.type.multiArrayType.ClearField("shape")
    (tmp_path / "model.mlmodel").write_bytes(spec.SerializeToString())
    outputs = run(convert(tmp_path), {"y0": SCORES[0], "y1": BOXES[0]})
    indices = kept(BOXES[0], SCORES[0], 0.3, 0.4, False)
    assert_keeps(outputs, indices[: high if high > 0 else None], low)


def test_a_detector_s_pipeline_takes_its_thresholds(tmp_path):
    raw = np.hstack([SCORES[0], BOXES[0]])
    package = save_program(
        tmp_path, lambda x: mb.split(x=x, split_sizes=[3, 4], axis=1), {"x": raw}
    )
    detector, last = ct.utils.load_spec(str(package)), suppression(True)
    for name in ("iouThreshold", "confidenceThreshold"):
        last.description.input.add(name=name).type.doubleType.SetInParent()
    spec = ct.proto.Model_pb2.Model(specificationVersion=detector.specificationVersion)
    spec.pipeline.models.extend([detector, last])
    spec.description.input.extend([*detector.description.input, *last.description.input[2:]])
    spec.description.output.extend(last.description.output)
    (package / "Data/com.apple.CoreML/model.mlmodel").write_bytes(spec.SerializeToString())

    zoo = Zoo()
    model = zoo.import_model(str(package), name="detector")
    assert list(model.labels) == ["cat", "dog", "owl"]
    with zoo.session(model) as session:
        for overlap, least in ((0.2, 0.1), (0.6, 0.5), (0.5, 1.0)):
            outputs = session.run({"x": raw, "iouThreshold": overlap, "confidenceThreshold": least})
            assert_keeps(outputs, kept(BOXES[0], SCORES[0], overlap, least, True))
