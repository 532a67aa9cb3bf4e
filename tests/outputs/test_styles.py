import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoliv.outputs.styles import UNFAMILIAR, CategoryRule, Scale, Style, Swatch


@given(st.integers(0, 99), st.integers(-8, 8), st.floats(-100, 100))
def test_classes_spread_over_the_values_at_any_magnitude(seed, exponent, offset):
    values = (np.random.default_rng(seed).uniform(size=500) + offset) * 10.0**exponent
    style = Style("v", Scale.from_values(values))
    counts = np.bincount(style.classify(pd.DataFrame({"v": values})), minlength=7)
    assert (counts > 0).sum() >= 6
    assert counts.max() < 0.35 * len(values)
    assert len({swatch.label for swatch in style.swatches}) == 7


def test_red_is_low_and_blue_is_high():
    low, *_, high = Scale((-0.1, 0.00002)).swatches
    assert (low.label, high.label) == ("-0.1 or less", "over 0.00002")
    (low_red, _, low_blue), (high_red, _, high_blue) = (
        bytes.fromhex(swatch.colour[1:]) for swatch in (low, high)
    )
    assert low_red > 3 * low_blue
    assert high_blue > 3 * high_red


@pytest.mark.parametrize(
    ("values", "labels"), [([], ["any value"]), ([np.nan], ["any value"]), ([2, 2.0000001], ["2"])]
)
def test_constant_values_get_one_class(values, labels):
    assert [swatch.label for swatch in Scale.from_values(values).swatches] == labels


def test_rare_value_gets_its_own_class():
    table = pd.DataFrame({"v": [0] * 99 + [1]})
    assert len(set(Style("v", Scale.from_values(table["v"])).classify(table))) == 2


def test_difference_scale_is_symmetric():
    assert Scale.from_differences(np.linspace(-1, 3.4, 100)).breaks == (-3, -2, -1, 1, 2, 3)


def test_flags_take_precedence_over_the_scale():
    table = pd.DataFrame(
        {"v": [1, 1.5, 9, None, None], "status": ["ok", "ok", "unfamiliar", "unfamiliar", None]}
    )
    assert Style("v", Scale((1,)), [UNFAMILIAR]).classify(table).tolist() == [0, 1, 2, 2, -1]
    flags = [UNFAMILIAR, CategoryRule("v", None, Swatch("blank", "#000000"))]
    assert Style("v", Scale((1,)), flags).classify(table).tolist() == [0, 1, 2, 2, 3]
