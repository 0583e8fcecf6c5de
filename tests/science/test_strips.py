import dask
import dask.array as da
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from spfusion.science.strips import map_strips, survey_strips


def blur(block):
    return [uniform_filter(block, 7, axes=(-2, -1))]


@given(st.integers(1, 90), st.integers(1, 100), st.integers(1, 12))
def test_any_chunking_gives_the_whole_image_result(height, rows, columns):
    image = np.random.default_rng(0).integers(0, 255, (2, height, 9)).astype(float)
    lazy = da.from_array(image, (1, rows, columns))
    (result,) = map_strips(blur, lazy, outputs=[((2,), float)], halo=3)
    # A running sum rounds according to where it starts.
    np.testing.assert_allclose(result.compute(), blur(image)[0], atol=1e-9)


def test_each_strip_is_computed_once_for_all_outputs_and_neighbours():
    calls = []

    def counted(block):
        calls.append(block.shape)
        return [block, -block]

    first, second = map_strips(counted, da.ones((64, 4), chunks=16), outputs=[((), float)] * 2)
    dask.compute(map_strips(blur, first, outputs=[((), float)], halo=3), second)
    assert len(calls) == 4


def test_a_survey_sees_every_row_once():
    image = da.arange(50, chunks=16)[:, None]
    totals = survey_strips(lambda rows, window, block: block.sum(), image)
    assert sum(dask.compute(*totals)) == sum(range(50))
