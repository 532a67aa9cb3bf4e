"""Resolution of an encoder's name to an ONNX model, which is exported to the cache on first use."""

import logging
from pathlib import Path
from typing import Literal, NamedTuple

from geoliv.config import WEIGHTS_SUFFIXES
from geoliv.core.errors import InputError
from geoliv.core.grid import CELL_PIXELS, PATCH_PIXELS
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.device import resolve_device

log = logging.getLogger(__name__)

EncoderKind = Literal["cell", "tunable", "patch", "photo", "resnet", "scenes"]
"""The purpose of an encoder: a key of `geoliv.encoders.networks.ENCODER_BUILDERS`."""

_INPUT_SIZES = {"cell": CELL_PIXELS, "tunable": CELL_PIXELS, "patch": PATCH_PIXELS}
_REVISION = 1
"""Increment it with any change to the graph that an encoder's name resolves to."""


class EncoderSpec(NamedTuple):
    """A network's name, and the path of its weights or None for those on Hugging Face."""

    network: str
    weights: Path | None

    @classmethod
    def parse(cls, name: str | None) -> EncoderSpec:
        """Parse ``name`` as ``NAME``, ``NAME@FILE``, or ``FILE`` for the default network.

        Raises
        ------
        InputError
            If ``FILE`` doesn't exist.
        """
        name = name or "default"
        if Path(name).is_file() or ("@" not in name and name.lower().endswith(WEIGHTS_SUFFIXES)):
            return cls("default", _resolve_file(name))
        network, _, weights = name.partition("@")
        return cls(network, _resolve_file(weights) if weights else None)

    def compute_cache_key(self, cache: Cache) -> str:
        """Hash the network's name and the content of its weights file, using ``cache``."""
        return compute_cache_key(
            _REVISION, self.network, self.weights and cache.hash_file(self.weights)
        )


def load_encoder(kind: EncoderKind, name: str | None, context: ExecutionContext) -> OnnxModel:
    """Load an encoder as an ONNX model. Only its first export imports torch.

    Parameters
    ----------
    kind
        The purpose of the encoder, which determines its input size and default network.
    name
        The path of an ONNX file, a name for `EncoderSpec.parse`, or None for the default.
    context
        Provides the cache and the device.

    Raises
    ------
    InputError
        If the network is unknown, its weights can't be loaded, or its input or output has the wrong
        shape or dtype.
    """
    cache = context.cache
    if name and is_onnx_file(name):
        path = _resolve_file(name)
    else:
        spec = EncoderSpec.parse(name)

        def export_encoder(output_path: Path) -> None:
            log.info(f"Exporting the {kind} encoder {format_encoder_name(name)!r} to the cache.")
            from geoliv.encoders.networks import ENCODER_BUILDERS

            ENCODER_BUILDERS[kind](*spec).export(output_path)

        key = compute_cache_key(kind, spec.compute_cache_key(cache))
        path = cache.ensure_file("encoders", key, ".onnx", export_encoder)
    model = OnnxModel(path, cache.hash_file(path), resolve_device(context.device, "ONNX Runtime"))
    model.validate_encoder(_INPUT_SIZES.get(kind))
    return model


def is_onnx_file(name: str | None) -> bool:
    """Return whether the encoder ``name`` is an ONNX file, which needs no export."""
    return (name or "").lower().endswith(".onnx")


def format_encoder_name(name: str | None) -> str:
    """Return the encoder ``name`` without directories, so that outputs contain no local paths."""
    network, separator, weights = (name or "default").rpartition("@")
    return network + separator + Path(weights).name


def _resolve_file(name: str) -> Path:
    if not (path := Path(name).expanduser().absolute()).is_file():
        raise InputError(f"The encoder file {path} doesn't exist. Correct its path.")
    return path
