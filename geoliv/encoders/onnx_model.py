"""Inference with ONNX Runtime."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np
import onnxruntime as ort

from geoliv.core.errors import InputError
from geoliv.core.grid import Array

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_SESSION_LOCK = Lock()

# Covers a host program that imported ONNX Runtime before geoliv could set ORT_DISABLE_TELEMETRY.
ort.disable_telemetry_events()


@dataclass(frozen=True)
class OnnxModel:
    """A reference to an ONNX file. It pickles cheaply, and each process loads the file once."""

    path: Path
    digest: str
    """A hash of the file's content."""
    device: str = "cpu"
    """``cpu`` or ``cuda``."""

    @property
    def cache_key(self) -> str:
        """A key of the file's digest and the device, because devices round differently."""
        return f"{self.digest}-{self.device}"

    @property
    def session(self) -> ort.InferenceSession:
        """The inference session that all threads share. An invalid file raises `InputError`."""
        with _SESSION_LOCK:
            return _create_session(self)

    @property
    def feature_count(self) -> int:
        """The length of the output vector for each input item."""
        return int(self.session.get_outputs()[0].shape[1])

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The band count, height and width of an input image."""
        return tuple(self.session.get_inputs()[0].shape[1:])

    def validate_encoder(self, image_size: int | None = None) -> None:
        """Raise `InputError` unless the model maps batches of uint8 RGB images to vectors.

        ``image_size`` is the required height and width in pixels, or None for any fixed size.
        """
        image, *other_inputs = self.session.get_inputs()
        output = self.session.get_outputs()[0]
        sizes = [size if isinstance(size, int) else None for size in image.shape + output.shape]
        match image.type, other_inputs, sizes:
            case "tensor(uint8)", [], [None, 3, int(height), int(width), None, int()] if (
                image_size is None or height == width == image_size
            ):
                return
        dimensions = f"{image_size}, {image_size}" if image_size else "height, width"
        raise InputError(
            f"{self.path.name} maps {image.type} {image.shape} to {output.shape}. An encoder must "
            f"map uint8 [n, 3, {dimensions}] to [n, features]."
        )

    def __call__(self, *inputs: Array) -> Array:
        """Run one batch of ``inputs``, in the graph's input order, and return the first output."""
        session = self.session
        names = [node.name for node in session.get_inputs()]
        return session.run(None, dict(zip(names, inputs, strict=True)))[0]

    def encode(self, images: Array) -> Array:
        """Return the float32 vector of each of ``images``, batched to suit the device."""
        batch_pixels = 2_500_000 if self.device == "cuda" else 50_000
        batch_size = max(1, batch_pixels // (images.shape[2] * images.shape[3]))
        vectors = np.empty((len(images), self.feature_count), np.float32)
        for start in range(0, len(images), batch_size):
            vectors[start : start + batch_size] = self(images[start : start + batch_size])
        return vectors


@lru_cache(maxsize=8)
def _create_session(model: OnnxModel) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # One job per thread scales better than intra-operator parallelism.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    providers = [(_CUDA, {"use_tf32": 0}), _CPU] if model.device == "cuda" else [_CPU]
    try:
        return ort.InferenceSession(model.path.read_bytes(), options, providers)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise InputError(
            f"{model.path} can't be loaded as an ONNX graph ({error}). Copy or export it again."
        ) from error
