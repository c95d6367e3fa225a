format: 1
models:
  affine:
    source: example/affine
    revision: main
    file: model.onnx
    importer: onnx
    backends: [onnxruntime]
    description: y = x @ w + b
    expect:
      inputs: {x: [[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]}
      output: y
      values: [[0.0, 0.27287, 0.35232]]
      tolerance: 1e-4
  pinned:
    source: ./affine.onnx
    task: feature-extraction
    inputs: ["x=float32[batch,32]"]
    dims: {batch: 2}
    passes: ["opset:version=18"]
    dtype: float32
    trust: false
  short: ./affine.onnx
