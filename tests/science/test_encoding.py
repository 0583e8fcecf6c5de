import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from spfusion.science.encoding import NEUTRAL, Encoding, encode, fit_encoding
from spfusion.science.sampling import sample_pixels


def maps_of(aolp, dolp, significance=100.0):
    planes = np.float32(np.broadcast_arrays(np.atleast_2d(aolp), dolp, significance))
    named = dict(zip(("aolp", "dolp", "significance"), planes, strict=True))
    named["quality"] = np.zeros(planes[0].shape, np.uint8)
    return xr.Dataset({name: (("y", "x"), plane) for name, plane in named.items()})


def encoded(maps, mode="continuous"):
    return encode(maps, fit_encoding(sample_pixels(maps), mode)).to_dataarray().values


def test_the_linear_encoding_is_the_papers_half_arctangent():
    aolp = np.arange(0.5, 180)
    papers = np.degrees(np.arctan2(np.sin(np.radians(2 * aolp)), np.cos(np.radians(2 * aolp)))) / 2
    a, d = encoded(maps_of(aolp, 0.2, significance=0), "linear")
    np.testing.assert_allclose(a[0], (papers + 90) / 180, atol=1e-6)  # float32
    np.testing.assert_allclose(d, 0.2)


def test_the_continuous_encoding_follows_its_formula():
    aolp = np.arange(180.0)
    inputs = encode(maps_of(aolp, 0.2), Encoding(mode="continuous", axis=20, full_dolp=0.5))
    expected = 0.5 + np.cos(2 * np.radians(aolp - 20)) / 2
    np.testing.assert_allclose(inputs["aolp_input"][0], expected, atol=1e-5)  # float32
    np.testing.assert_allclose(inputs["dolp_input"], 0.4, atol=1e-5)


@given(st.floats(0, 179), st.floats(5, 90))
def test_two_materials_get_all_the_contrast_that_their_angles_allow(first, apart):
    a, d = encoded(maps_of(np.repeat([first, (first + apart) % 180], 8), np.repeat([0.2, 0.4], 8)))
    assert a[0, -1] - a[0, 0] == pytest.approx(np.sin(np.radians(apart)), abs=1e-4)  # float32
    assert d[0, [0, -1]] == pytest.approx([0.5, 1], abs=1e-5)


def test_an_unpolarized_scene_is_not_stretched():
    a, d = encoded(maps_of(np.arange(180.0), 0.002))
    assert np.ptp(a) < 0.01 and d.max() < 0.03


@pytest.mark.parametrize("mode", ["continuous", "linear"])
def test_no_data_is_neutral(mode):
    pair = encoded(maps_of(np.full((4, 4), np.nan), np.nan, np.nan), mode)
    np.testing.assert_array_equal(pair[:, 0, 0], NEUTRAL)


@given(st.integers(1, 60), st.sampled_from(["continuous", "linear"]))
def test_inputs_are_in_range_and_the_same_for_any_chunks(strip, mode):
    rng = np.random.default_rng(strip)
    values = rng.random((3, 60, 21)) * np.reshape([180, 1, 20], (3, 1, 1))
    values[:, 5, 5], values[2, 9, 9] = np.nan, np.inf
    maps = maps_of(*values)
    pair = encoded(maps, mode)
    assert pair.dtype == np.float32 and pair.min() >= 0 and pair.max() <= 1
    np.testing.assert_array_equal(encoded(maps.chunk(y=strip), mode), pair)
