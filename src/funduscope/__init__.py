"""Find the signs of diabetic retinopathy in colour fundus photographs."""

import os

import lazy_loader

# ONNX Runtime reads this once, when it is first imported. Without it, it sends telemetry and writes
# a device ID to the user's cache directory. Child processes inherit the variable.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"

# __init__.pyi lists the public API. Each name is imported on first use, so `--help` stays fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
