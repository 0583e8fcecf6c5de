import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from spfusion.errors import SpfusionError
from spfusion.science import quality
from spfusion.science.sampling import sample_pixels
from spfusion.science.segmentation.clusters import cluster
from spfusion.science.segmentation.modes import find_modes
from spfusion.science.simulator import MATERIALS
from spfusion.science.spectra import Spectrum
from spfusion.settings.fusion import SegmentSettings

# 730 nm, 532 nm, DoLP and AoLP.
LEAF, PLASTIC, METAL = (0.5, 0.2, 0.1, 178), (0.15, 0.2, 0.1, 178), (0.15, 0.2, 0.1, 70)


def stripes(*surfaces, units="fraction of full scale"):
    """Lay surfaces side by side, the first widest, under light that falls by half."""
    values = np.repeat(surfaces, 8 * np.arange(len(surfaces), 0, -1), axis=0).T[:, None]
    values = values * np.random.default_rng(0).normal(1, 0.02, (4, 40, values.shape[-1]))
    bands = values[:2] * np.linspace(1, 0.5, 40)[:, None]
    dolp, aolp = values[2], values[3] % 180
    phase = np.radians(2 * aolp)
    planes = {"dolp": dolp, "aolp": aolp, "q": dolp * np.cos(phase), "u": dolp * np.sin(phase)}
    planes |= {"cii": bands[1], "csi": bands[0] - bands[1], "quality": np.zeros(dolp.shape, "u1")}
    scene = xr.Dataset(
        {name: (("y", "x"), plane) for name, plane in planes.items()}
        | {"images": (("image_band", "y", "x"), bands)},
        {"image_band": ["730nm", "532nm"]}
        | {"image_wavelength": ("image_band", [730, 532]), "image_width": ("image_band", [15, 23])},
        {"units": units},
    )
    scene["csi"].attrs["pair"] = ["730nm", "532nm"]
    return scene


def segment(scene, spectra=None, **settings):
    return cluster(scene, sample_pixels(scene), SegmentSettings(**settings), spectra or {})


def runs(result):
    row = result["classes"].values[20]
    return row[np.flatnonzero(np.diff(row, prepend=0))].tolist()


@given(st.integers(1, 5), st.integers(0, 99))
def test_the_number_of_modes_is_found(count, seed):
    random = np.random.default_rng(seed)
    centres = 6 * np.eye(5)[:count]
    points = np.concatenate(
        [random.normal(c, 0.5, (600 // (n + 1), 5)) for n, c in enumerate(centres)]
    )
    # The mean of at least 120 points has a standard error of 0.05.
    np.testing.assert_allclose(find_modes(points), centres, atol=0.25)


def test_clusters_are_numbered_by_area_with_neutral_names():
    result = segment(stripes(METAL, LEAF, PLASTIC))
    assert runs(result) == [1, 2, 3]
    assert [entry["name"] for entry in result["classes"].legend] == [
        f"class {n}" for n in (1, 2, 3)
    ]


def test_shade_alone_makes_no_class():
    assert np.unique(segment(stripes(LEAF))["classes"]).tolist() == [1]


def test_the_number_of_classes_can_be_set():
    assert segment(stripes(METAL, LEAF, PLASTIC), classes=2)["classes"].max() == 2


def test_materials_keep_their_codes_and_an_absent_one_stays_absent():
    result = segment(stripes(METAL, LEAF), materials=MATERIALS)
    assert runs(result) == [3, 1]
    assert result["classes"].legend[2] == {"code": 3, "name": "painted metal", "colour": "#3b6fd4"}


def test_what_fits_no_material_keeps_a_neutral_name():
    result = segment(stripes(METAL, LEAF), materials={"leaf": {"csi": (0.1, 1)}})
    assert [entry["name"] for entry in result["classes"].legend] == ["leaf", "class 2"]
    assert runs(result) == [2, 1]


def test_spectra_name_classes_given_a_white_reference():
    wavelengths = np.arange(400.0, 900)
    curves = {
        "sky": [0.9, 0.1, 0.02, 0.02],
        "paint": [0.2, 0.2, 0.15, 0.15],
        "oak": [0.1, 0.1, 0.25, 0.25],
    }
    spectra = {
        name: Spectrum(wavelengths, np.interp(wavelengths, [400, 680, 710, 900], c))
        for name, c in curves.items()
    }
    assert runs(segment(stripes(LEAF, PLASTIC, units="reflectance"), spectra)) == [3, 2]
    assert segment(stripes(LEAF, PLASTIC), spectra)["classes"].legend[0]["name"] == "class 1"


def test_a_material_needs_a_description():
    with pytest.raises(SpfusionError, match=r"segment\.materials\.oak: give a range"):
        segment(stripes(LEAF), materials={"oak": {"colour": "#00ff00"}})


def test_no_data_does_not_spread():
    scene = stripes(LEAF, METAL)
    scene["quality"][3, 3], scene["q"][3, 3] = quality.NO_DATA, np.nan
    result = segment(scene)
    assert np.argwhere(result["classes"].values == 0).tolist() == [[3, 3]]
    assert result["confidence"].isnull().sum() == 1
