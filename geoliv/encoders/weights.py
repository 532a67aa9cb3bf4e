"""Loading of network weights from files and from Hugging Face, without running pickled code."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from unittest.mock import patch

import timm
import torch
from huggingface_hub import constants as hub_settings
from huggingface_hub.errors import LocalEntryNotFoundError
from torch import Tensor

MAX_HUB_TIMEOUT = 300
"""Upper bound in seconds on ``HF_HUB_ETAG_TIMEOUT``. A huge value overflows the socket timeout."""

_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
}


def load_from_hub[T](load: Callable[[], T]) -> T:
    """Call ``load`` against the local Hugging Face cache, and online only if a file is missing."""
    with suppress(LocalEntryNotFoundError), patch.object(hub_settings, "HF_HUB_OFFLINE", True):
        return load()
    timeout = min(hub_settings.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)
    with patch.multiple(hub_settings, HF_HUB_ETAG_TIMEOUT=timeout, HF_HUB_DISABLE_TELEMETRY=True):
        return load()


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file or of a torch checkpoint of any version.

    A checkpoint's ``state_dict`` entry is unwrapped, and ``module.`` prefixes are removed.
    """
    if path.suffix == ".safetensors" or zipfile.is_zipfile(path):
        return dict(timm.models.load_state_dict(str(path)))
    with path.open("rb") as file:
        return dict(timm.models.clean_state_dict(_read_legacy_checkpoint(file)))


class _TensorRecord(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _LegacyUnpickler(pickle.Unpickler):
    """Resolves a checkpoint's globals to inert records, and refuses every other global."""

    def __init__(self, file: IO[bytes], dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")  # The official Places365 file is from Python 2.
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _TensorRecord(*arguments[:4])
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not a tensor")

    def persistent_load(self, identifier: Any) -> str:
        _, storage_type, key, _, _, view = identifier
        if view is not None:
            raise pickle.UnpicklingError("it contains a view of a storage")
        self.dtypes[key] = _STORAGE_DTYPES[storage_type]
        return str(key)


def _read_legacy_checkpoint(file: IO[bytes]) -> dict[str, Tensor]:
    """Parse the format of torch before 1.6, which ``torch.load`` reads only by running its code.

    The file holds five pickles (magic number, protocol, system, checkpoint, storage keys), and
    then each storage as an int64 element count followed by its bytes.
    """
    dtypes: dict[str, torch.dtype] = {}
    *_, checkpoint, keys = (_LegacyUnpickler(file, dtypes).load() for _ in range(5))
    content, position, storages = bytearray(file.read()), 0, {}
    for key in keys:
        count = int.from_bytes(content[position : position + 8], "little")
        storages[key] = torch.frombuffer(
            content, dtype=dtypes[key], count=count, offset=position + 8
        )
        position += 8 + storages[key].nbytes
    return {
        name: storages[record.storage_key].as_strided(record.shape, record.stride, record.offset)
        for name, record in checkpoint.get("state_dict", checkpoint).items()
    }
