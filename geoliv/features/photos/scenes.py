"""The housing paper's two photo filters, as predicates on Places365 class probabilities.

Class indices and the indoor/outdoor labels are those of Places365 (Zhou et al., MIT CSAIL).
"""

from collections.abc import Callable

import numpy as np

from geoliv.core.grid import Array

_OUTDOOR_BITS = int(
    "17befb7c64c8977f297fc8fbd69f5aac27edb562f3a7edb4ecdae7e3f510a8f3fb8248daf69c4e238713410415b1",
    16,
)
IS_OUTDOOR_CLASS = np.array([_OUTDOOR_BITS >> index & 1 for index in range(365)], bool)
"""Whether each class index is labelled outdoor."""

BUILDING_CLASSES = {
    "alley": 4,
    "apartment_building/outdoor": 8,
    "balcony/exterior": 32,
    "beach_house": 49,
    "building_facade": 67,
    "chalet": 87,
    "church/outdoor": 91,
    "cottage": 107,
    "courthouse": 108,
    "courtyard": 109,
    "doorway/outdoor": 123,
    "downtown": 125,
    "embassy": 132,
    "hotel/outdoor": 181,
    "house": 183,
    "inn/outdoor": 193,
    "mansion": 220,
    "manufactured_home": 221,
    "office_building": 245,
    "residential_neighborhood": 283,
    "schoolhouse": 296,
    "shopfront": 301,
    "skyscraper": 307,
    "slum": 308,
}
"""Class indices by name. The paper omits its 24 classes; a language model chose these by name."""


def is_outdoors(probabilities: Array) -> Array:
    """Return, per row of ``probabilities`` (n, 365), whether 9 of the top 10 are outdoor."""
    return IS_OUTDOOR_CLASS[np.argsort(-probabilities, axis=1)[:, :10]].sum(axis=1) >= 9


def shows_buildings(probabilities: Array) -> Array:
    """Return, per row of ``probabilities`` (n, 365), whether a building class exceeds 0.05."""
    return probabilities[:, list(BUILDING_CLASSES.values())].max(axis=1) > 0.05


SCENE_FILTERS: dict[str, tuple[Callable[[Array], Array], str]] = {
    "outdoors": (is_outdoors, "not outdoors"),
    "buildings": (shows_buildings, "shows no building"),
}
"""By filter name, the predicate that keeps a photo and the ``reason`` for excluding one."""
