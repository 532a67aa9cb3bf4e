"""Acosta and Camargo's synthetic votes: the pairing of a zone's photos, and the outcome rule."""

import geopandas as gpd
import numpy as np

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.perception.votes import EQUAL, LEFT, RIGHT, Votes

_SUBGROUP_COUNT = 10
_TIE_THRESHOLD = 0.25
"""A vote is a tie unless its two win probabilities differ by more than this."""


def assign_subgroups(coordinates: Array) -> tuple[Array, Array]:
    """Return each photo's group (0 or 1) and subgroup, each of which covers the zone evenly.

    Photos are assigned round-robin along a Hilbert curve of their ``coordinates``. Those with NaN
    coordinates come last, in their original order.
    """
    is_located = np.isfinite(coordinates).all(axis=1)
    distances = np.full(len(coordinates), np.inf)
    if is_located.any():
        distances[is_located] = gpd.GeoSeries.from_xy(*coordinates[is_located].T).hilbert_distance()
    ranks = np.argsort(distances, kind="stable").argsort()
    return ranks % 2, ranks // 2 % _SUBGROUP_COUNT


def generate_pairs(coordinates: Array, rng: np.random.Generator) -> Votes:
    """Pair each photo with one drawn by ``rng`` from each subgroup of the other group, as ties.

    Raises
    ------
    InputError
        If ``coordinates`` has fewer than 20 rows.
    """
    if len(coordinates) < 2 * _SUBGROUP_COUNT:
        raise InputError(
            f"The paper's synthetic votes need {2 * _SUBGROUP_COUNT} usable photos in a zone, and "
            f"this zone has {len(coordinates)}. Add photos, or use the default recipe."
        )
    groups, subgroups = assign_subgroups(coordinates)
    pairs = []
    for group, subgroup in np.ndindex(2, _SUBGROUP_COUNT):
        photos = np.flatnonzero(groups == group)
        opponents = np.flatnonzero((groups != group) & (subgroups == subgroup))
        pairs.append([photos, rng.choice(opponents, len(photos))])
    left, right = np.hstack(pairs)
    return Votes(left, right, np.full(len(left), EQUAL), len(coordinates))


def classify_outcomes(preferences: Array) -> Array:
    """Convert ``preferences`` (left minus right win probability) to outcome codes.

    >>> classify_outcomes(np.array([0.26, 0.25, -0.25, -0.26])).tolist()
    [1, 0, 0, 2]
    """
    wins = [preferences > _TIE_THRESHOLD, preferences < -_TIE_THRESHOLD]
    return np.select(wins, [LEFT, RIGHT], EQUAL)
