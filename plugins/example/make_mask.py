import onnx

MASK = """
    <ir_version: 8, opset_import: ["": 17]>
    mask (bool[N] is_prompt, float[N] score, bool[N] seen) => (bool[N] keep) {
        zero = Constant <value_float = 0.0> ()
        positive = Greater (score, zero)
        keep = Where (is_prompt, seen, positive)
    }"""

onnx.save(onnx.parser.parse_model(MASK), "mask.onnx")
