import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.demosaic import COLOUR, MONO, bilinear, psnr, sample, scores
from spfusion.science.demosaic import demosaic, mosaic_channels
from spfusion.science.simulator import simulate
from spfusion.settings.capture import Mosaic

LAYOUTS = st.sampled_from([MONO, COLOUR, Mosaic(angles=[[0, 135], [45, 90]])])
SHAPES = st.tuples(st.integers(4, 30), st.integers(4, 30))


@given(LAYOUTS, SHAPES, st.integers(0, 99))
def test_samples_and_uniform_scenes_come_back(layout, shape, seed):
    rng = np.random.default_rng(seed)
    mosaic = rng.random(shape)
    uniform = rng.random((len(mosaic_channels(layout)), 1, 1)) * np.ones(shape)
    # Each estimate sums 144 products in float32.
    np.testing.assert_allclose(sample(demosaic(mosaic, layout), layout), mosaic, atol=1e-5)
    np.testing.assert_allclose(demosaic(sample(uniform, layout), layout), uniform, atol=1e-5)


@pytest.mark.parametrize("layout", [MONO, COLOUR])
def test_the_sony_layouts_are_polanalysers(layout):
    uniform = 10 * np.indices((len(mosaic_channels(layout)), 16, 16), "uint8")[0]
    planes = bilinear(sample(uniform, layout), layout)
    np.testing.assert_array_equal(planes[:, 8, 8], uniform[:, 8, 8])


def test_it_beats_bilinear_on_the_simulated_scene():
    truth = simulate((128, 128), shift=0, rotation=0)[0]["polarized"].values[0]
    mosaic = sample(truth, MONO)
    assert psnr(demosaic(mosaic, MONO), truth) > psnr(bilinear(mosaic, MONO), truth) + 2


@pytest.mark.parametrize("layout", [MONO, COLOUR])
def test_it_beats_bilinear_by_2_db_on_real_frames(real_data, layout):
    theirs, ours = scores(real_data / "low-noise", layout).T
    assert (ours - theirs).mean() >= 2
    # The first scene has a frame 3 px out of line, which no mosaic can have.
    assert (ours - theirs)[1:].min() >= 2
