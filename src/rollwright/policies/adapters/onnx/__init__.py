"""`policy: {type: onnx}`."""
