import dask.array as da
import numpy as np
import pytest
import xarray as xr

from spfusion.errors import SpfusionError
from spfusion.report.notebook import show
from spfusion.science.simulator import simulate


def test_products_show_as_pictures_with_legends_and_no_script(view, parse, odd_name):
    page = parse(show(view.chunk(y=16).assign_attrs(name=odd_name))._repr_html_())
    assert {"MFI", "Classes", "AoLP", "CSI", "leaf", odd_name, "180"} <= set(page.texts)
    assert f"{odd_name}, 64x48 px" in page.texts
    assert all(source.startswith("data:image/png") for source in page.values("src"))
    assert "script" not in dict(page.elements)


def test_a_raw_scene_shows_its_frames(parse):
    scene, _ = simulate((64, 48))
    texts = parse(show(scene)._repr_html_()).texts
    assert {"Colour", "730nm", "0°", "135°"} <= set(texts)


def test_a_hyperspectral_scene_is_thinned_before_it_is_loaded(parse):
    # Loaded whole, it would take 2 TB.
    cube = da.broadcast_to(np.float32(1), (200, 50_000, 50_000), chunks=(1, -1, -1))
    scene = xr.Dataset({"spectral": (("spectral_band", "y", "x"), cube)})
    sheet = show(scene)
    assert repr(sheet) == "<scene, 50000x50000 px: spectral>"
    assert len(parse(sheet._repr_html_()).values("src")) == 12


@pytest.mark.parametrize("other", [xr.Dataset(), xr.DataArray([1]), "captures/scene-0"])
def test_anything_else_is_refused(other):
    with pytest.raises(SpfusionError, match="show needs a Dataset"):
        show(other)
