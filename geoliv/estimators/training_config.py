"""The training options of a run, and the head that they select."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from geoliv.config.options import DatasetOptions, Recipe
from geoliv.core.errors import InputError, format_list
from geoliv.encoders.loading import EncoderKind, is_onnx_file
from geoliv.estimators.head import Head


class RecipeSpec(NamedTuple):
    """What distinguishes one recipe from another."""

    imagery_encoder: EncoderKind
    photo_encoder: EncoderKind
    default_epochs: int
    requires_all_sources: bool
    """Whether a cell that lacks any feature source has no prediction."""
    unused_options: tuple[str, ...]


RECIPES: dict[Recipe, RecipeSpec] = {
    "default": RecipeSpec("cell", "photo", 0, False, ("batch_size",)),
    "paper": RecipeSpec("patch", "resnet", 25, True, ("fine_tune", "head", "sources")),
}
_FINE_TUNING_EPOCHS, _BATCH_SIZE = 3, 16
_TRAINING_OPTIONS = ("encoder", "fine_tune", "epochs", "batch_size", "head")


@dataclass(frozen=True)
class TrainingConfig:
    """How a model is trained."""

    recipe: Recipe
    encoder: str | None
    fine_tune: bool
    epochs: int
    """0 when no network is trained."""
    batch_size: int
    head: Any
    """The user's `Head` or scikit-learn regressor, or None."""

    @classmethod
    def from_options(cls, options: DatasetOptions, model_recipe: Recipe | None) -> Self:
        """Read ``options``, for a run with a saved model of ``model_recipe`` if that is given.

        Raises
        ------
        InputError
            If an option would have no effect, or the encoder can't be trained.
        """
        recipe = options.recipe or model_recipe or "default"
        spec = RECIPES[recipe]
        epochs = spec.default_epochs or (_FINE_TUNING_EPOCHS if options.fine_tune else 0)
        if options.calibrate and not model_recipe:
            raise InputError(
                "--calibrate corrects a saved model. Add --model, or omit --calibrate."
            )
        if model_recipe:
            unused = [*_TRAINING_OPTIONS, *(["recipe"] if recipe != model_recipe else [])]
        else:
            unused = [*spec.unused_options, *([] if epochs else ["epochs"])]
        if given := [name for name in unused if getattr(options, name) not in (None, False, ())]:
            flags = format_list(f"--{name.replace('_', '-')}" for name in given)
            subject = "a saved model" if model_recipe else f"the {recipe} recipe as it is set"
            raise InputError(f"{flags} can't be used with {subject}. Omit that option.")
        if epochs and is_onnx_file(options.encoder):
            raise InputError("An ONNX encoder can't be trained. Give --encoder a name or weights.")
        if epochs and options.encoder == "accurate":
            raise InputError(
                "The accurate encoder is too large to train, so it needs the default recipe "
                "without --fine-tune. Omit one of those options."
            )
        epochs, batch_size = options.epochs or epochs, options.batch_size or _BATCH_SIZE
        return cls(recipe, options.encoder, options.fine_tune, epochs, batch_size, options.head)

    @property
    def imagery_encoder_kind(self) -> EncoderKind:
        """The kind of encoder that the imagery needs."""
        return "tunable" if self.fine_tune else RECIPES[self.recipe].imagery_encoder

    def build_head(self, mapped_cell_count: int) -> Head:
        """Return the head to fit, for a map of ``mapped_cell_count`` cells."""
        from geoliv.estimators.network_heads import FineTunedHead, PaperHead

        if self.recipe == "paper":
            return PaperHead(self.epochs, self.batch_size, mapped_cell_count)
        head = _convert_to_head(self.head)
        return FineTunedHead(head, self.epochs) if self.fine_tune else head


def _convert_to_head(head: Any) -> Head:
    if isinstance(head, Head):
        return head
    if head is None:
        from geoliv.estimators.ensemble_head import EnsembleHead

        return EnsembleHead()
    if isinstance(head, type) or not (hasattr(head, "fit") and hasattr(head, "predict")):
        raise InputError(
            f"head={head!r} is not a regressor. Pass an instance of a scikit-learn regressor, "
            "such as Ridge(), or of geoliv.Head."
        )
    from geoliv.estimators.sklearn_head import SklearnHead

    return SklearnHead(head)
