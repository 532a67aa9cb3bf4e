"""Static int8 quantisation of convolutional encoders.

Activation ranges are fixed at export, so an image's vector is independent of its batch.
"""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from geoliv.core.grid import Array


class _CalibrationReader(CalibrationDataReader):
    def __init__(self, images: Iterable[Array]) -> None:
        self._batches = ({"pixels": image[None]} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def quantise_graph(graph: bytes, images: Iterable[Array]) -> bytes:
    """Quantise the serialised ONNX ``graph``, calibrating activation ranges on ``images``."""
    with TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory, "graph.onnx")).write_bytes(graph)
        # The quantiser warns on the root logger about preprocessing that the exporter has done.
        logging.disable(logging.WARNING)
        try:
            quantize_static(
                path,
                path,
                _CalibrationReader(images),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                activation_type=QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # 7-bit weights avoid int16 saturation on CPUs without VNNI.
            )
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()


def generate_calibration_images(shape: tuple[int, int], count: int = 32) -> Array:
    """Generate ``count`` seeded, synthetic uint8 RGB images of height and width ``shape``.

    They follow the dead leaves model (overlapping rectangles with power-law sizes), which has the
    contrast statistics of natural images, so the calibration is not specific to any region.
    """
    rng = np.random.default_rng(0)
    images = np.zeros((count, 3, *shape), np.uint8)
    for image in images:
        brightness, contrast = rng.uniform(40, 200), rng.uniform(10, 90)
        image[:] = brightness
        for _ in range(shape[0] * shape[1] // 25):
            height, width = 1 + (rng.uniform(1, 4, 2) / rng.uniform(0.001, 1) ** 0.5).astype(int)
            y, x = rng.integers(shape)
            colour = brightness + contrast * (rng.normal() + rng.normal(0, 0.25, 3))
            image[:, y : y + height, x : x + width] = colour.clip(0, 255)[:, None, None]
    return images
