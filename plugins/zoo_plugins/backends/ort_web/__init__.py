"""ONNX Runtime Web: its WebAssembly build, in a Node process."""
