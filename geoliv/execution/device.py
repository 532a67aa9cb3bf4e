"""Resolution of the ``device`` option."""

from typing import Literal

from geoliv.core.errors import InputError

_INSTALL_HINTS = {
    "ONNX Runtime": "Replace the onnxruntime package with onnxruntime-gpu",
    "torch": "Install its CUDA build",
}


def resolve_device(requested: str, backend: Literal["ONNX Runtime", "torch"]) -> str:
    """Return ``"cpu"`` or ``"cuda"`` for ``requested``, which may also be ``"auto"``.

    Raises
    ------
    InputError
        If ``requested`` is ``"cuda"`` and ``backend`` has no CUDA device.
    """
    if requested == "cpu":
        return "cpu"
    if backend == "torch":
        import torch

        has_cuda = torch.cuda.is_available()
    else:
        import onnxruntime

        has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if requested == "cuda" and not has_cuda:
        raise InputError(
            f"{backend} has no CUDA support here. {_INSTALL_HINTS[backend]}, or use --device cpu."
        )
    return "cuda" if has_cuda else "cpu"
