"""From a model file to ONNX graphs, and from those to TensorRT engines. Needs no PyTorch."""
