"""CPU kernels for the quantized part of an ONNX graph, with the same results as ONNX Runtime's."""
