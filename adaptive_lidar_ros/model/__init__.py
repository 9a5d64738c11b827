"""Model directories, the public backbone, and inference on ONNX Runtime."""
