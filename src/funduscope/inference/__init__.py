"""ONNX sessions, the model store, landmark detection and JIT compilation."""
