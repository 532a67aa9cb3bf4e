"""Image encoders: torch networks, their export to ONNX, and inference without torch."""
