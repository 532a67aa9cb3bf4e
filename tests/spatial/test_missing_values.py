import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoliv.spatial.missing_values import find_missing_codes

RNG = np.random.default_rng(0)
HOUSEHOLD_SIZES = RNG.uniform(1, 3.8, 400).round(1)
PRICES = RNG.lognormal(12.5, 0.6, 400).round(-3)
CODES = [-666666666, -222222222, -3.4e38, 9.96921e36, 1e20, -999, -999.9, -99, 9999, 99997]
CODES += [999, -32768, 65535, -(2**31), float(np.float32(-666666666)), -1e6, np.inf]


def list_codes(*parts):
    values = pd.Series(np.hstack(parts), dtype=float)
    return sorted(set(values[find_missing_codes(values)]))


@pytest.mark.parametrize("count", [1, 32, 4000])
def test_codes_are_found_at_any_share(count):
    for code in CODES:
        assert list_codes(HOUSEHOLD_SIZES, [code] * count) == [code]
    assert list_codes(HOUSEHOLD_SIZES, CODES * count) == sorted(CODES)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (PRICES, [-999]),
        (PRICES, [-666666666, -99]),
        (HOUSEHOLD_SIZES, [-9, -1]),
        (HOUSEHOLD_SIZES, [-12345]),
        (np.arange(101), [255]),
        (np.arange(1, 6), [98, 99]),
        (RNG.normal(size=400), [-99, 99]),
    ],
)
def test_repeated_codes_are_found_relative_to_the_other_values(values, codes):
    assert list_codes(values, codes * 5) == codes


@pytest.mark.parametrize(
    "values",
    [
        [*HOUSEHOLD_SIZES, 14],
        [*HOUSEHOLD_SIZES, *[140] * 30],
        [*PRICES, *[0] * 100],
        [*PRICES, *[10**8] * 3],
        [*range(990), *[999] * 50],
        [*range(300), 999],
        [*range(-4, 50)] * 3,
        [*range(-1, 50)] * 3,
        [*range(30), 200 / 3, 200 / 3],
        [-1, 0, 1] * 9,
        [-2, -1, 0, 1, 2] * 9,
        [0, 255] * 9,
        [0, 1, 100] * 9,
        [*range(-150, -50)] * 2,
        [999],
        [],
    ],
)
def test_real_values_are_kept(values):
    assert list_codes(values) == []


@settings(derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(0, 2))
def test_heavy_tails_are_kept_even_if_values_repeat(seed, repeat_count, decimals):
    rng = np.random.default_rng(seed)
    for values in (rng.lognormal(3, 2.5, 200), rng.pareto(1, 200), rng.standard_cauchy(200)):
        assert list_codes(values.round(decimals).repeat(repeat_count)) == []
