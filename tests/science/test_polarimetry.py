import numpy as np
import polanalyser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spfusion.errors import SpfusionError
from spfusion.science import quality
from spfusion.science.curves import interpolate
from spfusion.science.polarimetry import flag_polarization, polarization_maps, solve_stokes
from spfusion.settings.polarization import PolarizationSettings
from tests.polarizer import photograph, registered

ROUNDING = 2e-6  # of float32, on values near 1
ONE = np.ones((2, 3))


@pytest.mark.parametrize(
    "angles",
    [(0, 45, 90, 135), (0, 60, 120), (0, 45, 90), (10, 35, 80, 170, 200), range(0, 180, 15)],
)
def test_stokes_and_maps_match_polanalyser(angles):
    frames = np.random.default_rng(0).uniform(0.4, 0.6, (len(angles), 9, 7))
    expected = polanalyser.calcLinearStokes(frames, np.radians(angles))
    solved = solve_stokes(registered(frames, angles))
    maps = polarization_maps(solved)
    np.testing.assert_allclose(solved["stokes"][0], np.moveaxis(expected, 2, 0), atol=ROUNDING)
    np.testing.assert_allclose(maps["dolp"], polanalyser.cvtStokesToDoLP(expected), atol=ROUNDING)
    # Rounding over a DoLP of 0.01 turns the angle by about 0.005 degrees.
    aolp = np.degrees(polanalyser.cvtStokesToAoLP(expected))
    np.testing.assert_allclose(maps["aolp"], aolp, atol=0.01)


@given(st.floats(0.01, 1), st.floats(0, 180), st.floats(-360, 360), st.floats(3, 1000))
def test_any_light_comes_back_through_a_turned_leaky_polarizer(dolp, aolp, zero, extinction):
    true_angles = zero - np.array([0, 45, 90, 135])
    turn = np.radians(true_angles - aolp)[:, None, None]
    passed = (np.cos(turn) ** 2 + np.sin(turn) ** 2 / extinction) / (1 + 1 / extinction)
    scene = registered(ONE * (dolp * passed + (1 - dolp) / 2))
    scene = scene.assign_coords(polarizer=("angle", true_angles))
    maps = polarization_maps(solve_stokes(scene.assign_attrs(extinction_ratio=extinction)))
    np.testing.assert_allclose(maps["dolp"], dolp, atol=ROUNDING)
    np.testing.assert_allclose((maps["aolp"] - aolp + 90) % 180, 90, atol=0.01)
    assert ((maps["aolp"] >= 0) & (maps["aolp"] < 180)).all()
    assert (maps["significance"] > 1000).all()


@pytest.mark.parametrize("angles", [(0,), (0, 90), (0, 90, 180), (0, 90, 180, 270), (0, 1, 2)])
def test_angles_that_measure_nothing_are_refused(angles):
    with pytest.raises(SpfusionError, match="do not determine the Stokes vector"):
        solve_stokes(registered(photograph(ONE, angles=angles), angles))


def test_the_papers_sum_halves_dolp():
    frames = photograph(ONE, q=0.4)
    maps = polarization_maps(solve_stokes(registered(frames), PolarizationSettings(s0="sum")))
    np.testing.assert_allclose(maps["s0"], frames.sum(axis=0), atol=ROUNDING)
    np.testing.assert_allclose(maps["dolp"], 0.2, atol=ROUNDING)


def test_maps_come_from_the_chosen_band_or_the_sum():
    solved = solve_stokes(registered(np.stack([photograph(ONE, 0.6), photograph(2 * ONE, 0)])))
    assert polarization_maps(solved)["dolp"].values == pytest.approx(0.2 * ONE, abs=ROUNDING)
    red = polarization_maps(solved, PolarizationSettings(band="Red"))
    assert red["dolp"].values == pytest.approx(0.6 * ONE, abs=ROUNDING)
    with pytest.raises(SpfusionError, match=r"no polarized band 'nir'.*red, green"):
        polarization_maps(solved, PolarizationSettings(band="nir"))


def test_impossible_light_is_flagged_and_stays_finite():
    s0, q = np.array([[[1, 1, 1, 0, -1, np.nan]], [[0.5, 0, 1.5, 0, 0, 0]]])
    solved = solve_stokes(registered(photograph(s0, q)))
    dark = quality.TOO_DARK | quality.AOLP_UNDEFINED
    expected = [0, quality.AOLP_UNDEFINED, quality.DOLP_CLIPPED, dark, dark, quality.NO_DATA]
    assert (
        flag_polarization(solved, PolarizationSettings())["quality"].values[0].tolist() == expected
    )
    maps = polarization_maps(solved)
    np.testing.assert_allclose(maps["dolp"][0], [0.5, 0, 1, 0, 0, np.nan], atol=ROUNDING)
    np.testing.assert_allclose(np.hypot(maps["q"], maps["u"]), maps["dolp"], atol=ROUNDING)
    assert maps.isel(x=-1).to_array().isnull().all()


@given(st.lists(st.floats(-2, 3) | st.just(np.nan), min_size=1, max_size=40))
def test_interpolate_matches_numpy(values):
    knots, heights = np.array([0, 0.1, 0.5, 2]), np.array([1, 3, -1, 2])
    result = interpolate(np.array(values), knots, heights)
    np.testing.assert_allclose(result, np.interp(values, knots, heights), atol=ROUNDING)
