"""Liveability maps from aerial imagery and street photos, on a grid of 100 m cells."""

import os

import lazy_loader

__version__ = "0.1.0"

# ONNX Runtime reads this once, when it is imported. Any process that runs geoliv's code, a cluster
# worker included, executes this line first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The names in __init__.pyi load on first use, so that `geoliv --help` doesn't import GDAL.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
