"""ONNX's reference evaluator, and the operators that it lacks, gets wrong or runs slowly."""
