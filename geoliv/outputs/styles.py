"""Classification of values into colours, shared by the QGIS styles and the report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoliv.core.grid import Array

# From ColorBrewer (Cynthia Brewer, Apache licence 2.0). None contains GREY, which marks flags.
RED_BLUE = ("#b2182b", "#ef6548", "#fdbb84", "#fff5b1", "#abd9e9", "#5e9bcb", "#2166ac")
ORANGE_PURPLE = ("#b35806", "#f1a340", "#fee0b6", "#e9e6df", "#d8daeb", "#998ec3", "#542788")
GREENS = ("#ffffcc", "#c2e699", "#78c679", "#31a354", "#006837")
QUALITATIVE = (
    *("#66c2a5", "#fc8d62", "#8da0cb", "#e78ac3"),
    *("#a6d854", "#ffd92f", "#e5c494", "#1f78b4"),
)
GREY = "#c4c4c4"
DEFAULT_RAMP = "red-green"
COLOUR_RAMPS = {
    DEFAULT_RAMP: ("#d73027", "#fc8d59", "#fee08b", "#ffffbf", "#d9ef8b", "#91cf60", "#1a9850"),
    "colour-blind": RED_BLUE,
}
"""The ramps of a perception map, by the value of ``ramp``."""

_RELATIVE_TOLERANCE = 1e-4
"""Smaller relative differences are treated as rounding errors."""


class Swatch(NamedTuple):
    """A legend entry. ``colour`` has the form ``#rrggbb``."""

    label: str
    colour: str
    hatched: bool = False


class CategoryRule(NamedTuple):
    """The ``swatch`` of the rows whose ``column`` equals ``value``. None matches null."""

    column: str
    value: str | int | bool | None
    swatch: Swatch


UNFAMILIAR = CategoryRule(
    "status", "unfamiliar", Swatch("Unfamiliar: no reliable score", GREY, hatched=True)
)


@dataclass(frozen=True)
class Scale:
    """A classification of numbers. Each class includes its upper break."""

    breaks: tuple[float, ...]
    ramp: Sequence[str] = RED_BLUE
    """Colours from low to high, interpolated to the number of classes."""
    single_class_label: str = "any value"
    """The legend label if ``breaks`` is empty."""

    @classmethod
    def from_values(cls, values: ArrayLike, ramp: Sequence[str] = RED_BLUE) -> Scale:
        """Build equal-interval classes with round breaks, one class per colour of ``ramp``.

        Each outer class contains about 10% of the finite ``values``. A class beyond their range,
        such as one above 100%, is omitted.

        >>> Scale.from_values(np.arange(100)).breaks
        (15.0, 30.0, 45.0, 60.0, 75.0, 90.0)
        """
        values = np.asarray(values, float)
        if not (value_range := _compute_robust_range(values)):
            return cls((), ramp)
        low, high = value_range
        if np.isclose(low, high, rtol=_RELATIVE_TOLERANCE, atol=0):
            return cls((), ramp, f"{low:.3g}")
        step = round_step((high - low) / (len(ramp) - 2))
        start = round((low + high) / 2 / step - (len(ramp) - 2) / 2)
        breaks = compute_multiples(step, range(start, start + len(ramp) - 1))
        minimum, maximum = np.nanmin(values), np.nanmax(values)
        return cls(tuple(value for value in breaks if minimum <= value < maximum), ramp)

    @classmethod
    def from_differences(cls, values: ArrayLike, ramp: Sequence[str] = ORANGE_PURPLE) -> Scale:
        """Build seven classes for ``values`` that are symmetric about zero."""
        _, high = _compute_robust_range(np.abs(np.asarray(values, float))) or (0, 0)
        return cls(compute_multiples(round_step(high / 3 or 1), (-3, -2, -1, 1, 2, 3)), ramp)

    @property
    def swatches(self) -> list[Swatch]:
        """The legend entries, from the lowest class to the highest."""
        if breaks := [np.format_float_positional(value, trim="-") for value in self.breaks]:
            inner_labels = [f"{low} to {high}" for low, high in pairwise(breaks)]
            labels = [f"{breaks[0]} or less", *inner_labels, f"over {breaks[-1]}"]
        else:
            labels = [self.single_class_label]
        stops = np.array([list(bytes.fromhex(colour[1:])) for colour in self.ramp])
        positions = np.linspace(0, 1, len(labels)) if breaks else [0.5]
        channels = [np.interp(positions, np.linspace(0, 1, len(stops)), c) for c in stops.T]
        colours = np.transpose(channels).round().astype(int).tolist()
        return list(map(Swatch, labels, (f"#{bytes(rgb).hex()}" for rgb in colours), strict=True))


@dataclass(frozen=True)
class Style:
    """A mapping from rows to swatches: the first matching flag, else the class of ``column``."""

    column: str | None = None
    scale: Scale | None = None
    flags: Sequence[CategoryRule] = ()
    minus: str | None = None
    """The name of a column to subtract from ``column``."""

    @classmethod
    def from_categories(cls, values: pd.Series) -> Style:
        """Build a style with one colour per distinct value in the column ``values.name``."""
        categories = sorted(values.dropna().drop_duplicates().tolist())
        return cls(
            flags=[
                CategoryRule(str(values.name), category, Swatch(str(category), colour))
                for category, colour in zip(categories, cycle(QUALITATIVE))
            ]
        )

    @property
    def swatches(self) -> list[Swatch]:
        """The legend entries: the classes of ``scale``, followed by the ``flags``."""
        class_swatches = self.scale.swatches if self.scale else []
        return [*class_swatches, *(flag.swatch for flag in self.flags)]

    def classify(self, table: pd.DataFrame) -> Array:
        """Return the index into `swatches` for each row of ``table``, or -1 if none applies."""
        indices = np.full(len(table), -1, np.int16)
        if self.scale:
            values = (table[self.column] - table.get(self.minus, 0)).astype(float).to_numpy()
            indices[:] = np.where(np.isnan(values), -1, np.searchsorted(self.scale.breaks, values))
        class_count = len(self.swatches) - len(self.flags)
        for index, (column, value, _) in reversed(list(enumerate(self.flags, class_count))):
            indices[table[column].isna() if value is None else table[column].isin([value])] = index
        return indices


def round_step(step: float) -> float:
    """Round a positive ``step`` to 1, 1.5, 2, 2.5, 3, 4 or 5 times a power of ten."""
    candidates = 10.0 ** np.floor(np.log10(step)) * np.array([1, 1.5, 2, 2.5, 3, 4, 5, 10])
    return float(candidates[np.abs(np.log(candidates / step)).argmin()])


def compute_multiples(step: float, factors: Iterable[int]) -> tuple[float, ...]:
    """Return ``step`` times each of ``factors``, rounded to 12 significant digits."""
    return tuple(float(f"{step * factor:.12g}") for factor in factors)


def _compute_robust_range(values: ArrayLike) -> list[float]:
    """Return the 10th and 90th percentiles, or the extremes if those are equal, or else nothing."""
    values = np.asarray(values, float)
    if not len(finite_values := values[np.isfinite(values)]):
        return []
    minimum, low, high, maximum = np.quantile(finite_values, [0, 0.1, 0.9, 1]).tolist()
    is_degenerate = np.isclose(low, high, rtol=_RELATIVE_TOLERANCE, atol=0)
    return [minimum, maximum] if is_degenerate else [low, high]
