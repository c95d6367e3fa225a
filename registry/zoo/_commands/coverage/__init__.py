"""`zoo coverage`.

`report` finds the `columns`, has `_probes.diagnosis` fill a row for each model, and adds the
`watched` operators. `operators` fills the same columns from ONNX's `node_tests`.
"""
