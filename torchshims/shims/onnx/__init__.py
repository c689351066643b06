"""Rules that the ONNX exporters lack, or get wrong."""
