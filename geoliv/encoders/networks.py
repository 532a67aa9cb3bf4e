"""Pretrained torch networks as encoders of uint8 images, and their export to ONNX."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import CELL_PIXELS, PATCH_PIXELS
from geoliv.encoders.quantisation import generate_calibration_images, quantise_graph
from geoliv.encoders.weights import load_from_hub, read_state_dict

CELL_NETWORK = "resnet18.a1_in1k"
LARGE_CELL_NETWORK = "resnet50.a1_in1k"
PHOTO_NETWORK = "vit_small_patch14_dinov2.lvd142m"
PAPER_NETWORK = "resnet50.tv_in1k"

_IMAGENET_NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PHOTO_SHAPE = (168, 224)


class Encoder(nn.Module):
    """A network with its preprocessing, which maps uint8 ``(n, 3, *shape)`` to ``(n, feature)``.

    Parameters
    ----------
    network
        Maps normalised float images to vectors.
    config
        The ``mean`` and ``std`` per band that the network expects, on a scale of 0 to 1.
    shape
        The height and width of the input, in pixels.
    resized_shape
        The height and width that the network receives; by default ``shape``.
    """

    mean: Tensor
    scale: Tensor
    subtract_image_mean = False
    """Whether to subtract each image's own mean colour, which removes haze and colour casts."""
    int8 = False
    """Whether the exported graph is quantised."""

    def __init__(
        self,
        network: nn.Module,
        config: dict[str, Any],
        shape: tuple[int, int],
        resized_shape: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.shape, self.resized_shape = network, shape, resized_shape or shape
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("scale", 1 / 255 / torch.tensor(config["std"]).view(3, 1, 1))
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the feature vector of each image in ``pixels``."""
        images = pixels.float()
        if self.resized_shape != self.shape:
            images = nn.functional.interpolate(images, self.resized_shape, mode="bilinear")
        mean = images.mean((2, 3), keepdim=True) if self.subtract_image_mean else self.mean
        return self.network((images - mean) * self.scale)

    def to_onnx(self) -> bytes:
        """Export the encoder as a serialised ONNX graph."""
        example = torch.zeros(2, 3, *self.shape, dtype=torch.uint8)
        graph = export_module(self, example, "pixels", "vectors")
        return (
            quantise_graph(graph, generate_calibration_images(self.shape)) if self.int8 else graph
        )

    def export(self, path: Path) -> None:
        """Write the result of `to_onnx` to ``path``."""
        path.write_bytes(self.to_onnx())


class MiddleStages(nn.Module):
    """The mean activations of a ResNet's second and third stages.

    The last stage is specific to ImageNet's classes. The texture and shape features of the earlier
    stages transfer better to aerial imagery, and are cheaper to compute.
    """

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1
        self.stage2, self.stage3 = nn.Sequential(*stem, resnet.layer2), resnet.layer3

    def forward(self, images: Tensor) -> Tensor:
        """Return the concatenated channel means of both stages for ``images``."""
        activations = self.stage2(images)
        stages = activations, self.stage3(activations)
        means = [nn.functional.adaptive_avg_pool2d(stage, 1) for stage in stages]
        return torch.cat(means, 1).flatten(1)


class RotationEnsemble(nn.Module):
    """The concatenated vectors of several networks, each averaged over rotations of 90 degrees.

    Scores don't depend on orientation, but ImageNet features do. Each of ``members`` is a network
    and its number of rotations.
    """

    def __init__(self, *members: tuple[nn.Module, int]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(network for network, _ in members)
        self.rotation_counts = [count for _, count in members]

    def forward(self, images: Tensor) -> Tensor:
        """Return the feature vector of each of ``images``."""
        vectors = []
        for network, rotation_count in zip(self.networks, self.rotation_counts, strict=True):
            views = torch.stack([images.rot90(k, (2, 3)) for k in range(rotation_count)], 1)
            vectors.append(network(views.flatten(0, 1)).unflatten(0, (-1, rotation_count)).mean(1))
        return torch.cat(vectors, 1)


class TokenPooling(nn.Module):
    """A vision transformer's class token, concatenated with the mean of its patch tokens."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, images: Tensor) -> Tensor:
        """Return the feature vector of each of ``images``."""
        tokens = self.transformer.forward_features(images)
        patches = tokens[:, self.transformer.num_prefix_tokens :]
        return torch.cat([tokens[:, 0], patches.mean(1)], 1)


def build_cell_encoder(
    name: str = "default", weights: Path | None = None, int8: bool = True
) -> Encoder:
    """Build an encoder of one cell's 100 x 100 pixels.

    Parameters
    ----------
    name
        ``default`` (stages 2 and 3 of ResNet-18), ``accurate`` (those of ResNet-18 and ResNet-50,
        averaged over rotations), or the name of a timm model.
    weights
        A file to load instead of the weights on Hugging Face.
    int8
        Whether to quantise ``default`` and ``accurate`` on export.

    Raises
    ------
    InputError
        If ``name`` is unknown, or the weights can't be loaded.
    """
    shape = CELL_PIXELS, CELL_PIXELS
    if name == "default":
        resnet = load_pretrained(CELL_NETWORK, weights)
        encoder = Encoder(MiddleStages(resnet), resnet.pretrained_cfg, shape, (80, 80))
    elif name == "accurate":
        if weights:
            raise InputError(
                f"The 'accurate' encoder has two networks, so it can't load {weights.name}. Omit "
                "@FILE, or use default@FILE."
            )
        small, large = load_pretrained(CELL_NETWORK), load_pretrained(LARGE_CELL_NETWORK)
        network = RotationEnsemble((MiddleStages(small), 4), (MiddleStages(large), 2))
        encoder = Encoder(network, small.pretrained_cfg, shape, (96, 96))
    else:
        encoder = _build_timm_encoder(name, weights, shape, stride=32)
    encoder.subtract_image_mean, encoder.int8 = True, int8 and name in ("default", "accurate")
    return encoder


def build_photo_encoder(name: str = "default", weights: Path | None = None) -> Encoder:
    """Build an encoder of 4:3 photos from the timm model ``name``; by default DINOv2-small."""
    return _build_timm_encoder(PHOTO_NETWORK if name == "default" else name, weights, _PHOTO_SHAPE)


def build_resnet_encoder(
    name: str = "default", weights: Path | None = None, image_size: int = 224
) -> Encoder:
    """Build the housing paper's encoder, a torchvision ResNet without its classifier.

    Parameters
    ----------
    name
        ``default`` (ResNet-50), a timm ResNet, or a Hugging Face repository of ResNet-50 weights.
    weights
        A file to load instead of the weights on Hugging Face.
    image_size
        The height and width of the input, in pixels.

    Raises
    ------
    InputError
        If ``name`` is not a ResNet, or the weights can't be loaded.
    """
    name = PAPER_NETWORK if name == "default" else name.removeprefix("timm/")
    family = name.partition(".")[0]
    if family in torchvision.models.list_models(include="resnet*"):
        resnet = torchvision.models.get_model(family)
    elif "/" in name:
        resnet, name = torchvision.models.resnet50(), f"hf-hub:{name.removeprefix('hf-hub:')}"
    else:
        raise InputError(
            f"The paper's model needs a ResNet, which {name!r} is not. Give a timm name such as "
            f"{PAPER_NETWORK}, or a Hugging Face repository or a file with ResNet-50 weights."
        )
    resnet.fc = nn.Identity()
    with _translate_load_errors(name, weights):
        if weights:
            state = read_state_dict(weights)
        elif name.startswith("hf-hub:"):
            state = load_from_hub(
                partial(timm.models.load_state_dict_from_hf, name.removeprefix("hf-hub:"))
            )
        else:
            state = load_from_hub(partial(timm.create_model, name, pretrained=True)).state_dict()
        _load_complete_state(resnet, state)
    return Encoder(resnet, _IMAGENET_NORMALISATION, (image_size, image_size))


def build_scene_classifier(name: str, weights: Path | None) -> Encoder:
    """Build the Places365 classifier from the official checkpoint ``weights``.

    It returns the probabilities of the 365 scene classes. ``name`` is ignored.
    """
    assert weights is not None
    resnet = torchvision.models.resnet50(num_classes=365)
    with _translate_load_errors("Places365's ResNet-50", weights):
        _load_complete_state(resnet, read_state_dict(weights))
    network = nn.Sequential(nn.ZeroPad2d(-16), resnet, nn.Softmax(1))
    return Encoder(network, _IMAGENET_NORMALISATION, (256, 256))


ENCODER_BUILDERS: dict[str, Callable[[str, Path | None], Encoder]] = {
    "cell": build_cell_encoder,
    "tunable": partial(build_cell_encoder, int8=False),
    "patch": partial(build_resnet_encoder, image_size=PATCH_PIXELS),
    "photo": build_photo_encoder,
    "resnet": build_resnet_encoder,
    "scenes": build_scene_classifier,
}


def load_pretrained(name: str, weights: Path | None = None) -> Any:
    """Load the timm model ``name`` without its classifier, from ``weights`` or from Hugging Face.

    Raises
    ------
    InputError
        If ``name`` is unknown, or the weights can't be loaded.
    """
    name = name.removeprefix("timm/")
    if not (timm.is_model(name) or name.startswith("hf-hub:")):
        raise InputError(
            f"There is no encoder {name!r}. Use 'default', 'accurate', the name of a timm model "
            "such as resnet50.a1_in1k, or an ONNX file."
        )
    with _translate_load_errors(name, weights):
        network = load_from_hub(
            partial(timm.create_model, name, pretrained=weights is None, num_classes=0)
        )
        if weights:
            _load_complete_state(network, read_state_dict(weights))
    return network


def export_module(module: nn.Module, example: Tensor, input_name: str, output_name: str) -> bytes:
    """Trace ``module`` on ``example``, and return an ONNX graph with a dynamic batch size.

    The graph has one input, ``input_name``, and one output, ``output_name``.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.cpu().eval(),
            (example,),
            input_names=[input_name],
            output_names=[output_name],
            dynamic_shapes=[{0: "n"}],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records each node's source file, which would leak local paths into a model.
    for message in (model.graph, *model.graph.node, *model.graph.value_info):
        message.ClearField("metadata_props")
    return bytes(model.SerializeToString())


def _build_timm_encoder(
    name: str, weights: Path | None, shape: tuple[int, int], stride: int = 1
) -> Encoder:
    network = load_pretrained(name, weights)
    config = network.pretrained_cfg
    if is_transformer := isinstance(network, timm.models.VisionTransformer):
        stride = network.patch_embed.patch_size[0]
    size = shape[0] // stride * stride, shape[1] // stride * stride
    if is_transformer:
        network.set_input_size(img_size=size)
        return Encoder(TokenPooling(network), config, shape, size)
    if config.get("fixed_input_size"):
        size = config["input_size"][1:]
    return Encoder(network, config, shape, size)


def _load_complete_state(network: nn.Module, state: dict[str, Tensor]) -> None:
    """Load ``state`` into ``network``. Extra keys are ignored; missing keys raise ValueError."""
    missing = network.load_state_dict(state, strict=False).missing_keys
    if missing := [key for key in missing if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"missing keys: {format_list(missing, 2)}")


@contextmanager
def _translate_load_errors(name: str, weights: Path | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, safetensors and torch share no base exception.
        remedy = (
            "Use a .safetensors or .pth file that contains only that network's tensors."
            if weights
            else "Check its name and the connection to huggingface.co, or download its "
            "model.safetensors manually and append @FILE to the name."
        )
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"The weights of {name} can't be loaded ({cause}). {remedy}") from error
