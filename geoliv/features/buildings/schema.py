"""The definition of the building features: which statistics, of which measures.

Saved models depend on it. Any change to a value needs a new `BuildingSchema.version`.
"""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from geoliv.core.grid import Array
from geoliv.features.buildings.morphology import Outlines, find_shared_walls, measure_shapes
from geoliv.features.buildings.statistics import (
    BuildingPooling,
    Density,
    Distribution,
    Measures,
    Ratio,
    Statistic,
)

STOREY_HEIGHT = 3
"""Metres per storey, to derive either of ``height`` and ``storeys`` from the other."""

_MIN_MAIN_AREA = 25
"""A smaller footprint, in m², is a shed or a garage."""
_HOUSE_AREA, _MAX_SIZE_WEIGHT = 50, 3
"""The weight ``size`` counts house areas up to a cap, so that a hall doesn't outweigh a street."""


def _label_knots(groups: dict[str, tuple[float, ...]]) -> dict[float, str]:
    return {knot: words for words, knots in groups.items() for knot in knots}


# fmt: off
_SHAPE_STATISTICS = (
    Ratio("area", "built-up area", ("area",)),  # The built-up rule reads the first feature.
    Density("area", "built-up area", 100),
    Density("count", "number of buildings"),
    Density("main_count", "number of buildings"),
    Density("facade_length", "length of facades", 30),
    Density("courtyard_area", "courtyards", 10),
    Ratio("orientation_order", "regular street pattern", ("alignment_x", "alignment_y"), "size"),
    Distribution("area", "count", "building size", _label_knots({
        "sheds and garages": (6, 15), "small buildings": (35, 50, 70),
        "medium-sized buildings": (100, 200), "large buildings": (600,)})),
    Distribution("area", "area", "building size", _label_knots({
        "sheds and garages": (15,), "small buildings": (45, 70),
        "medium-sized buildings": (120, 300), "large buildings": (1000, 5000)}), 50),
    Distribution("area", "detached", "size of detached buildings", _label_knots({
        "small detached buildings": (40, 80), "large detached buildings": (130, 250, 800)})),
    Distribution("area", "in_row", "size of buildings in rows", _label_knots({
        "small buildings in rows": (35, 45, 55), "large buildings in rows": (70, 100, 200)})),
    Distribution("shared_fraction", "size", "shared walls", _label_knots({
        "detached buildings": (0,), "semi-detached buildings": (0.15, 0.35),
        "buildings in rows": (0.55, 0.7)})),
    Distribution("neighbour_count", "size", "shared walls", _label_knots({
        "detached buildings": (0,), "semi-detached buildings": (1,),
        "buildings in rows": (2, 3)})),
    Distribution("similarity", "size", "identical neighbours", {0.3: "", 1: ""}),
    Distribution("width", "size", "building width", _label_knots({
        "narrow buildings": (4, 5.5), "buildings of medium width": (7, 10),
        "wide buildings": (14, 25)})),
    Distribution("elongation", "size", "building proportions", _label_knots({
        "square buildings": (1, 1.6), "long buildings": (2.5, 5)})),
    Distribution("compactness", "size", "building shape", _label_knots({
        "complex shapes": (0.4, 0.7), "simple shapes": (0.9, 1)})),
    Distribution("corners", "size", "building shape", _label_knots({
        "simple shapes": (4,), "complex shapes": (8, 20)})),
    Distribution("rectangularity", "size", "simple shapes", {0.6: "", 1: ""}),
    Distribution("squareness", "size", "right-angled buildings", {0.7: "", 1: ""}),
)
_UNIT_STATISTICS = (
    Ratio("units_missing", "unknown number of dwellings", ("units_missing",), "area"),
    Density("units", "number of dwellings"),
    Density("inhabited_count", "buildings with dwellings"),
    Density("single_unit_count", "single-family houses"),
    Ratio("inhabited_share", "buildings with dwellings", ("inhabited_area",), "units_area"),
    Distribution("units", "units", "dwellings per building", _label_knots({
        "single-family houses": (1,), "buildings with a few dwellings": (2, 4),
        "apartment buildings": (10, 30, 100)})),
    Distribution("area_per_unit", "units", "footprint per dwelling", _label_knots({
        "stacked dwellings": (8, 15, 25), "dwellings with a small footprint": (40, 55),
        "dwellings with a large footprint": (80, 150)})),
)
_HEIGHT_STATISTICS = (
    Ratio("height_missing", "buildings of unknown height", ("height_missing",), "area"),
    Density("floor_area", "floor area", 100),
    Distribution("height", "area", "building height", _label_knots({
        "low buildings": (3, 7), "buildings of medium height": (10, 13),
        "tall buildings": (18, 35)}), 50),
)
_DWELLING_STATISTICS = (
    Distribution("height", "units", "building height", _label_knots({
        "low buildings": (6, 9), "buildings of medium height": (11, 14),
        "tall buildings": (20, 45)})),
    Distribution("floor_area_per_unit", "units", "dwelling size", _label_knots({
        "small dwellings": (50, 80, 110), "medium-sized dwellings": (150, 200),
        "large dwellings": (300, 500)})),
    Distribution("floor_area_per_unit", "single_unit_count", "house size", _label_knots({
        "small houses": (90, 130, 170), "large houses": (220, 300, 500)})),
    Distribution("floor_area_per_unit", "apartment_count", "apartment size", _label_knots({
        "small apartments": (50, 70, 90), "large apartments": (120, 160, 250)})),
)
_PERIODS = _label_knots({
    "pre-war buildings": (1880, 1910, 1932), "buildings of 1945-1969": (1952, 1964),
    "buildings of 1970-1999": (1975, 1985, 1995), "recent buildings": (2005, 2018)})
# fmt: on
_YEAR_STATISTICS = (
    Ratio("year_missing", "buildings of unknown age", ("year_missing",), "area"),
    Distribution("year", "size", "building age", _PERIODS),
)


class BuildingSchema(BaseModel, frozen=True, extra="forbid"):
    """What determines the feature columns. A saved model stores it."""

    version: Literal[1] = 1
    attributes: tuple[Literal["units", "height", "year", "use"], ...] = ()
    """``height`` stands for ``storeys`` too."""
    uses: tuple[str, ...] = ()
    """The values of ``use`` that have a feature."""

    def build_pooling(self) -> BuildingPooling:
        """Return the pooling of the statistics that `attributes` allow."""
        use_statistics = (
            Ratio("use_missing", "buildings of unknown use", ("use_missing",), "area"),
            *(Ratio(f"use_{u}_share", f"use: {u}", (f"use={u}",), "use_area") for u in self.uses),
        )
        groups: dict[tuple[str, ...], tuple[Statistic, ...]] = {
            (): _SHAPE_STATISTICS,
            ("units",): _UNIT_STATISTICS,
            ("height",): _HEIGHT_STATISTICS,
            ("units", "height"): _DWELLING_STATISTICS,
            ("year",): _YEAR_STATISTICS,
            ("units", "year"): (Distribution("year", "units", "building age", _PERIODS),),
            ("use",): use_statistics,
        }
        allowed = (group for keys, group in groups.items() if set(keys) <= set(self.attributes))
        return BuildingPooling(tuple(statistic for group in allowed for statistic in group))

    def measure_buildings(self, outlines: Outlines, attributes: pd.DataFrame) -> Measures:
        """Return every measure that a statistic takes, for each of ``outlines``."""
        measures = _measure_morphology(outlines)
        area, numbers = measures["area"], ["units", "height", "storeys", "year"]
        units, height, storeys, year = attributes.reindex(columns=numbers).to_numpy(float).T
        height = np.where(np.isnan(height), storeys * STOREY_HEIGHT, height)
        storeys = np.where(np.isnan(storeys), np.maximum(1, height / STOREY_HEIGHT), storeys)
        known = {"units": units, "height": height, "year": year}
        measures |= known | {f"{key}_missing": area * np.isnan(known[key]) for key in known}
        positive_units = np.where(units > 0, units, np.nan)
        measures |= {
            "units_area": area * ~np.isnan(units),
            "inhabited_count": 1.0 * (units > 0),
            "inhabited_area": area * (units > 0),
            "single_unit_count": 1.0 * (units == 1),
            "apartment_count": units * (units > 1),
            "area_per_unit": area / positive_units,
            "floor_area": area * storeys,
            "floor_area_per_unit": area * storeys / positive_units,
        }
        if "use" in self.attributes:
            measures["use_area"] = area * attributes["use"].notna().to_numpy()
            measures["use_missing"] = area - measures["use_area"]
            measures |= {f"use={u}": area * (attributes["use"] == u).to_numpy() for u in self.uses}
        return measures


def _measure_morphology(outlines: Outlines) -> dict[str, Array]:
    shapes = {str(name): values.to_numpy() for name, values in measure_shapes(outlines).items()}
    area, perimeter, alignment = shapes["area"], shapes["perimeter"], shapes["alignment"]
    buildings, neighbours, lengths = find_shared_walls(outlines)
    shared = np.bincount(buildings, lengths, len(area))
    area_ratios = np.divide(*np.sort([area[buildings], area[neighbours]], axis=0))
    similarity = np.bincount(buildings, lengths * area_ratios, len(area))
    size = np.minimum(area / _HOUSE_AREA, _MAX_SIZE_WEIGHT) * (area >= _MIN_MAIN_AREA)
    neighbour_count = np.bincount(buildings, minlength=len(area))
    return shapes | {
        "count": np.ones(len(area)),
        "main_count": 1.0 * (area >= _MIN_MAIN_AREA),
        "size": size,
        "facade_length": np.maximum(perimeter - shared, 0),
        "shared_fraction": shared / perimeter,
        "neighbour_count": neighbour_count,
        "detached": size * (neighbour_count == 0),
        "in_row": size * (neighbour_count >= 2),
        "similarity": similarity / np.where(shared > 0, shared, np.nan),
        "squareness": np.abs(alignment),
        "alignment_x": alignment.real * size,
        "alignment_y": alignment.imag * size,
    }
