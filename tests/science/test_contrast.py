import numpy as np
import pytest
import xarray as xr

from spfusion.errors import SpfusionError
from spfusion.science.bands import nominal_band
from spfusion.science.contrast import select_pair, spectral_contrast, spectral_images


def band_coords(prefix, labels):
    centres, widths = np.array([nominal_band(label) for label in labels]).T
    dim = f"{prefix}band"
    return {dim: labels, f"{prefix}wavelength": (dim, centres), f"{prefix}width": (dim, widths)}


def images(*labels):
    values = np.arange(len(labels), dtype=np.float32)[:, None, None] * [[1, 2]]
    return xr.DataArray(values, band_coords("image_", list(labels)), ("image_band", "y", "x"))


@pytest.mark.parametrize(
    ("labels", "pair"),
    [
        (("472nm", "532nm", "650nm", "730nm"), ("730nm", "532nm")),
        (("560nm", "668nm", "717nm", "842nm"), ("717nm", "560nm")),
        (("red", "green", "blue", "nir"), ("nir", "green")),
        (("red", "green", "blue", "1600nm"), ("red", "green")),
        (("730nm", "850nm"), ("730nm", "850nm")),
        (("green", "mystery"), None),
    ],
)
def test_default_pair(labels, pair):
    assert select_pair(images(*labels), None, {}) == pair


def test_a_pair_is_found_by_name_or_by_wavelength():
    assert select_pair(images("532nm", "650nm", "nir"), ("842", "Green"), {}) == ("nir", "532nm")


def test_an_absent_band_is_named():
    with pytest.raises(SpfusionError, match="no band 730; the capture has red, green"):
        select_pair(images("red", "green"), ("730", "green"), {})


@pytest.mark.parametrize(("scale", "expected"), [("calibrated", [-2, -4]), ("maximum", [-1, -2])])
def test_the_csi_keeps_its_sign(scale, expected):
    csi = spectral_contrast(images("red", "blue", "green"), ("red", "green"), "reflectance", scale)
    assert csi.values.tolist() == [expected]


def test_polarized_bands_count_as_images_but_not_pan_or_twice():
    stokes = np.arange(9.0).reshape(3, 3, 1, 1)
    aligned = xr.Dataset(
        {
            "stokes": (("band", "component", "y", "x"), stokes),
            "spectral": (("spectral_band", "y", "x"), [[[-1.0]]]),
        },
        band_coords("", ["pan", "red", "nir"])
        | band_coords("spectral_", ["red"])
        | {"component": ["s0", "s1", "s2"]},
    )
    assert spectral_images(aligned).squeeze().to_series().to_dict() == {"red": -1, "nir": 6}
