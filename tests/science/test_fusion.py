import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from spfusion.science import quality
from spfusion.science.fusion import CHANNELS, fit_projection, fuse
from spfusion.science.sampling import sample_pixels


def features(seed=0):
    random = np.random.default_rng(seed)
    planes = random.uniform(0.1, 1, (3, 3)) @ random.uniform(0, 1, (3, 40 * 50))
    images = {
        name: (("y", "x"), plane.reshape(40, 50).astype(np.float32))
        for name, plane in zip(CHANNELS, planes, strict=True)
    }
    return xr.Dataset(images | {"quality": (("y", "x"), np.zeros((40, 50), np.uint8))})


def mfi(scene, scaling="robust"):
    return fuse(scene, fit_projection(sample_pixels(scene), scaling)).values.astype(int)


def test_components_are_those_of_scikit_learn():
    scene = features()
    pixels = scene[list(CHANNELS)].to_array().values.reshape(3, -1).T.astype(float)
    components = PCA().fit_transform((pixels - pixels.min(0)) / np.ptp(pixels, axis=0))
    expected = (255 * (components - components.min(0)) / np.ptp(components, axis=0)).T
    for ours, theirs in zip(mfi(scene, "range").reshape(3, -1), expected, strict=True):
        # Rounding to 8 bits, up to the component's sign.
        assert min(np.abs(ours - theirs).max(), np.abs(255 - ours - theirs).max()) < 0.51


@given(st.integers(0, 99), st.floats(1e-3, 1e4))
def test_exposure_does_not_change_the_colours(seed, gain):
    scene = features(seed)
    brighter = scene.assign(csi=scene["csi"] * gain, cii=scene["cii"] * gain)
    assert np.abs(mfi(scene) - mfi(brighter)).max() <= 1


def test_flagged_pixels_take_no_part_in_the_fit():
    scene = features()
    scene["quality"][:5] = quality.SATURATED
    spoilt = scene.copy(deep=True)
    spoilt["csi"][:5] = 1e4
    np.testing.assert_array_equal(mfi(scene)[:, 5:], mfi(spoilt)[:, 5:])


def test_one_hot_pixel_does_not_set_the_scale():
    scene, spoilt = features(), features()
    spoilt["csi"][0, 0] = 1e4
    assert np.abs(mfi(scene) - mfi(spoilt))[:, 1:].mean() < 1


def test_a_flat_scene_stays_grey():
    scene = features()
    flat = scene.assign({name: 0.5 + scene[name] * 1e-4 for name in CHANNELS})
    assert np.abs(mfi(flat) - 127.5).max() < 3


@pytest.mark.parametrize(("dropped", "colours"), [(["cpi"], 3), (["cpi", "csi"], 1)])
def test_fewer_inputs_still_give_a_picture(dropped, colours):
    picture = mfi(features().drop_vars(dropped))
    assert np.ptp(picture[0]) == 255
    assert len(np.unique(picture, axis=0)) == colours
