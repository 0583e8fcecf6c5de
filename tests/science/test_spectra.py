import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from spfusion.errors import SpfusionError
from spfusion.science.spectra import Spectrum, band_values, choose_pair, rank_pairs, relative_to

NM = np.arange(400.0, 901)
BANDS = ["a", "b", "c"], [450, 550, 650], [20, 20, 20]


def steps(*levels):
    """A curve that is flat around each of BANDS."""
    return Spectrum(NM, np.array(levels, float)[np.digitize(NM, [500, 600])])


@given(st.floats(450, 850), st.floats(1, 100))
def test_a_band_value_is_the_mean_over_the_filter(centre, width):
    def curve(nm):
        return 0.3 + 0.2 * np.sin(nm / 15)

    exact = quad(curve, centre - width / 2, centre + width / 2)[0] / width
    # Chords of 1 nm miss this curve by at most 0.2 / 15**2 / 8.
    assert band_values(Spectrum(NM, curve(NM)), [centre], [width]) == pytest.approx(
        exact, abs=1.2e-4
    )


@pytest.mark.parametrize("centre", [300, 405, 895, 1000])
def test_a_band_beyond_the_curve_is_an_error(centre):
    with pytest.raises(SpfusionError, match=rf"leaf.txt: .* 400 to 900 nm .* at {centre} nm"):
        band_values(Spectrum(NM, NM / 1000, "leaf.txt"), [centre], [20])


def test_a_hole_in_the_curve_is_not_bridged_but_coarse_steps_are():
    holed = NM[(NM <= 700) | (NM >= 760)]
    with pytest.raises(SpfusionError, match="no values from 700 to 760"):
        band_values(Spectrum(holed, holed), [730], [15])
    assert band_values(Spectrum(NM[::50], NM[::50]), [730], [15]) == pytest.approx(730)


def test_the_pair_that_parts_every_material_beats_one_that_parts_one_widely():
    spectra = {"x": steps(0.1, 0.1, 0.1), "y": steps(0.1, 0.25, 0.1), "z": steps(0.1, 0.4, 0.9)}
    ranking = rank_pairs(spectra, *BANDS)
    assert [pair.bands for pair in ranking] == [("c", "b"), ("b", "a"), ("c", "a")]
    assert [pair.smallest_gap for pair in ranking] == pytest.approx([0.15, 0.15, 0])


def test_twin_materials_do_not_decide_the_pair():
    spectra = {
        "x": steps(0.1, 0.1, 0.1),
        "twin": steps(0.1, 0.1005, 0.1),
        "y": steps(0.1, 0.2, 0.5),
    }
    assert choose_pair(spectra, *BANDS) == ("c", "a")


@given(st.permutations(range(3)), st.floats(0.01, 1e4))
def test_the_choice_ignores_order_and_units(order, scale):
    spectra = {"x": steps(*np.array([2, 1, 5]) * scale), "y": steps(*np.array([2, 3, 1]) * scale)}
    assert choose_pair(spectra, *([row[n] for n in order] for row in BANDS)) == ("c", "b")


def test_bands_of_unknown_wavelength_are_left_out():
    spectra = {"x": steps(0.1, 0.5, 0.1)}
    assert choose_pair(spectra, ["a", "?", "b"], [450, np.nan, 550], [20, np.nan, 20]) == ("b", "a")
    with pytest.raises(SpfusionError, match="two or more bands"):
        choose_pair(spectra, ["a", "?"], [450, np.nan], [20, np.nan])


def test_a_whiteboard_cancels_the_light_only_where_it_was_measured():
    light = 1000 + NM
    ratio = relative_to(Spectrum(NM, 0.3 * light), Spectrum(NM[:301:5], light[:301:5], "white"))
    assert band_values(ratio, [500], [20]) == pytest.approx(0.3)
    with pytest.raises(SpfusionError, match="over white: the curve runs from 400 to 700"):
        band_values(ratio, [730], [15])
