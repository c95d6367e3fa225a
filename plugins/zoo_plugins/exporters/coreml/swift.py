"""A few lines of Swift that call an exported package."""

from typing import Any

from zoo_plugins.exporters.coreml.features import described

_SCALARS = {"float32": "Float", "int32": "Int32"}


def swift_caller(stem: str, description: Any) -> str:
    parameters, entries, shapes = [], [], []
    for feature in description.input:
        dtype, shape = described(feature)
        name = feature.name
        parameters.append(f"    `{name}`: MLShapedArray<{_SCALARS[dtype]}>")
        entries.append(f'        "{name}": MLMultiArray(`{name}`),')
        shapes.append(f"/// - {name}: [{', '.join(str(size or '?') for size in shape or ())}]")
    results = [
        f'        "{feature.name}": result.featureValue(for: "{feature.name}")!.multiArrayValue!,'
        for feature in description.output
    ]
    title = "".join(word.capitalize() for word in stem.replace("-", "_").split("_"))
    lines = [
        "import CoreML",
        "",
        f"/// Add {stem}.mlpackage to the Xcode target, which compiles it.",
        f"func load{title}() throws -> MLModel {{",
        f'    let url = Bundle.main.url(forResource: "{stem}", withExtension: "mlmodelc")!',
        "    return try MLModel(contentsOf: url)",
        "}",
        "",
        *shapes,
        f"func run{title}(",
        ",\n".join(["    _ loadedModel: MLModel", *parameters]),
        ") throws -> [String: MLMultiArray] {",
        "    let features = try MLDictionaryFeatureProvider(dictionary: [",
        *entries,
        "    ])",
        "    let result = try loadedModel.prediction(from: features)",
        "    return [",
        *results,
        "    ]",
        "}",
    ]
    return "\n".join(lines) + "\n"
