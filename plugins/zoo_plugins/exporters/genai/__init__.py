"""A folder for onnxruntime-genai."""
