"""Takes the samples that torch has for each of its ops through both ONNX exporters, and runs them in onnxruntime."""
