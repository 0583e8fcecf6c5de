import io
import json
import math

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.distance import jensenshannon
from skimage import data
from skimage.measure import shannon_entropy
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import mutual_info_score

from spfusion.errors import SpfusionError
from spfusion.science import quality
from spfusion.science.metrics import fusion_metrics, grey, table3

FUSIONS = {"cpi": ["aolp", "dolp"]}


def dataset(flags=None, **images):
    if flags is None:
        flags = np.zeros_like(next(iter(images.values())))
    variables = images | {"quality": flags}
    return xr.Dataset({name: (("y", "x"), np.uint8(image)) for name, image in variables.items()})


def measure(images, fusions=FUSIONS):
    rows = fusion_metrics(images, fusions)
    return {(row["image"], row["source"], row["metric"]): row["value"] for row in rows}


def histogram(image):
    return np.bincount(np.ravel(image), minlength=256)


def photographs(height=192, width=208):
    aolp, dolp = (image[100:, 150:][:height, :width] for image in (data.camera(), data.moon()))
    noise = np.random.default_rng(0).normal(0, 4, aolp.shape)
    cpi = np.clip(0.6 * aolp + 0.4 * dolp + noise, 0, 255)
    # Every level occurs, so that KL is finite for the oracle too.
    cpi.flat[:256] = np.arange(256)[: cpi.size]
    return dataset(aolp=aolp, dolp=dolp, cpi=cpi)


@pytest.fixture(scope="module")
def images():
    return photographs()


@pytest.fixture(scope="module")
def values(images):
    return measure(images)


@pytest.mark.parametrize("name", ["aolp", "dolp"])
def test_histogram_metrics_match_the_libraries(images, values, name):
    source, fused = images[name].values, images["cpi"].values
    shared = mutual_info_score(source.ravel(), fused.ravel()) / math.log(2)
    expected = {
        "psnr": peak_signal_noise_ratio(source, fused),
        "kl": stats.entropy(histogram(source), histogram(fused)),
        "js": jensenshannon(histogram(source), histogram(fused)) ** 2,
        "mutual_information": shared,
        "conditional_entropy": shannon_entropy(source) - shared,
        "information_kept": 100 * shared / shannon_entropy(source),
    }
    # Both sides work in float64 from the same counts.
    assert {key: values["cpi", name, key] for key in expected} == pytest.approx(expected, rel=1e-9)
    assert values[name, "", "entropy"] == pytest.approx(shannon_entropy(source), rel=1e-9)
    assert values["cpi", "", "entropy"] == pytest.approx(shannon_entropy(fused), rel=1e-9)


@pytest.mark.parametrize("name", ["aolp", "dolp"])
def test_ms_ssim_matches_pytorch_msssim(images, values, name):
    import torch
    from pytorch_msssim import ms_ssim

    pair = (torch.tensor(images[key].values[None, None]).double() for key in (name, "cpi"))
    # Ours is float32.
    assert values["cpi", name, "ms_ssim"] == pytest.approx(ms_ssim(*pair).item(), abs=2e-5)


def test_ms_ssim_of_an_image_with_room_for_one_scale_is_ssim():
    small = photographs(21, 90)
    expected = structural_similarity(
        small["aolp"].values,
        small["cpi"].values,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    # The published weights sum to 1.0001.
    assert measure(small)["cpi", "aolp", "ms_ssim"] == pytest.approx(expected, abs=1e-4)


def plain_qabf(sources, fused):
    def edges(image):
        dx, dy = (ndimage.sobel(np.float64(image), axis)[1:-1, 1:-1] for axis in (1, 0))
        return np.hypot(dx, dy), np.arctan2(dy, dx) % np.pi

    fused_strength, fused_angle = edges(fused)
    kept = total = 0
    for strength, angle in map(edges, sources):
        larger = np.maximum(strength, fused_strength).clip(1e-9)
        ratio = np.minimum(strength, fused_strength) / larger
        alignment = abs(abs(angle - fused_angle) - np.pi / 2) / (np.pi / 2) * (ratio > 0)
        q_strength = 0.9994 / (1 + np.exp(-15 * (ratio - 0.5)))
        q_angle = 0.9879 / (1 + np.exp(-22 * (alignment - 0.8)))
        kept += np.sum(strength * q_strength * q_angle)
        total += strength.sum()
    return kept / total


@pytest.mark.parametrize("name", ["aolp", "dolp", "average"])
def test_qabf_matches_its_equations(images, values, name):
    sources = [images[key].values for key in FUSIONS["cpi"] if name in (key, "average")]
    expected = plain_qabf(sources, images["cpi"].values)
    # The tables have 4,096 steps, and their rounding averages out.
    assert values["cpi", name, "qabf"] == pytest.approx(expected, abs=2e-5)


def test_averages_are_the_papers(images, values):
    def both(metric):
        return [values["cpi", name, metric] for name in FUSIONS["cpi"]]

    mixed, fused = histogram(images["aolp"]) + histogram(images["dolp"]), histogram(images["cpi"])
    expected = {
        "psnr": np.mean(both("psnr")),
        "ms_ssim": stats.hmean(both("ms_ssim")),
        "kl": stats.entropy(mixed, fused),
        "js": jensenshannon(mixed, fused) ** 2,
        "mutual_information": np.mean(both("mutual_information")),
    }
    assert {key: values["cpi", "average", key] for key in expected} == pytest.approx(expected)


def test_shuffling_fools_only_the_histogram_metrics(images, values):
    shuffled = np.random.default_rng(0).permuted(images["cpi"].values)
    after = measure(images.assign(cpi=(("y", "x"), shuffled)))
    for metric in ("kl", "js"):
        assert after["cpi", "aolp", metric] == values["cpi", "aolp", metric]
    for metric in ("mutual_information", "qabf", "ms_ssim"):
        assert after["cpi", "aolp", metric] < values["cpi", "aolp", metric] / 2


def test_a_border_without_data_changes_nothing(images, values):
    padded = images.pad(y=(32, 16), x=(16, 48), constant_values=quality.NO_DATA | 200)
    # Rows are summed in float32, here in another order.
    assert measure(padded) == pytest.approx(values, abs=1e-6)


def test_scattered_holes_keep_every_scale(images, values):
    holes = np.random.default_rng(0).random(images["cpi"].shape) < 0.002
    holed = images.where(~xr.DataArray(holes, dims=("y", "x")), quality.NO_DATA)
    key = "cpi", "dolp", "ms_ssim"
    # A fifth of the finest windows are lost, and every window from the fourth scale has a hole.
    assert measure(holed)[key] == pytest.approx(values[key], abs=0.01)


def test_flagged_pixels_that_have_data_count(images, values):
    assert measure(images.assign(quality=images["quality"] + quality.SATURATED)) == values


@given(
    height=st.integers(1, 300),
    width=st.sampled_from([1, 2, 11, 37, 181]),
    rows=st.integers(16, 200),
    holes=st.sampled_from([0, 0.001, 0.5]),
)
def test_any_chunking_gives_the_same_bits(height, width, rows, holes):
    whole = photographs(height, width)
    whole["quality"].values[:] = np.random.default_rng(0).random((height, width)) < holes
    found = fusion_metrics(whole, FUSIONS)
    assert fusion_metrics(whole.chunk(y=rows, x=100), FUSIONS) == found
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_each_chunk_is_computed_once(images):
    calls = []

    def counted(block):
        calls.append(block.shape)
        return block

    lazy = images.chunk(y=48)
    lazy["cpi"].data = da.map_blocks(counted, lazy["cpi"].data, meta=np.empty((0, 0), np.uint8))
    fusion_metrics(lazy, {"cpi": ["aolp"], "dolp": ["cpi"]})
    assert len(calls) == 4


def test_constant_images():
    flat = np.full((32, 32), 9)
    found = measure(dataset(aolp=flat, dolp=flat + 1, cpi=flat))
    assert found["cpi", "", "entropy"] == 0
    assert found["cpi", "aolp", "ms_ssim"] == pytest.approx(1)
    assert found["cpi", "dolp", "kl"] == pytest.approx(math.log(1e10))
    assert found["cpi", "dolp", "js"] == pytest.approx(math.log(2))
    assert [found["cpi", "aolp", key] for key in ("psnr", "information_kept", "qabf")] == [None] * 3


def test_an_inverted_image_has_no_similarity_but_all_the_information(images):
    found = measure(images.assign(cpi=255 - images["aolp"]))
    assert found["cpi", "aolp", "ms_ssim"] == found["cpi", "average", "ms_ssim"] == 0
    assert found["cpi", "aolp", "information_kept"] == pytest.approx(100)


def test_nothing_to_measure_gives_no_rows(images):
    assert fusion_metrics(images, {}) == fusion_metrics(images, {"cpi": []}) == []
    assert fusion_metrics(images.assign(quality=images["quality"] + quality.NO_DATA), FUSIONS) == []


def test_floats_are_refused(images):
    with pytest.raises(SpfusionError, match="cpi is float64"):
        fusion_metrics(images.assign(cpi=images["cpi"] / 255), FUSIONS)


def test_grey_is_luma_and_stays_lazy():
    mfi = xr.DataArray(np.moveaxis(data.astronaut()[:64, :80], -1, 0), dims=("rgb", "y", "x"))
    luma = grey(mfi.chunk(y=16))
    assert luma.chunks and luma.dtype == np.uint8
    # Rounding, with OpenCV's 15-bit weights.
    expected = np.tensordot([0.299, 0.587, 0.114], mfi, 1)
    np.testing.assert_allclose(luma, expected, atol=0.51, rtol=0)


def test_table3_has_the_papers_layout_even_after_a_csv_file(images):
    six = images.assign(csi=images["dolp"] // 2, mfi=images["cpi"] // 3)
    fusions = FUSIONS | {"mfi": ["cpi", "csi"]}
    rows, found = fusion_metrics(six, fusions), measure(six, fusions)
    table = table3([*rows, {"image": "", "source": "", "metric": "share", "value": 1}])
    assert list(table.index.get_level_values("image")) == [
        "AoLP",
        "DoLP",
        "CPI",
        "CPI",
        "CSI",
        "MFI",
    ]
    lines = table.loc["Multimodal fusion"]
    assert lines.loc["CSI", "Entropy (bit)"] == found["csi", "", "entropy"]
    assert lines.loc["CSI", "PSNR (dB)"] == found["mfi", "csi", "psnr"]
    assert lines.loc["MFI", "KL divergence"] == found["mfi", "average", "kl"]
    assert math.isnan(lines.loc["MFI", "Conditional entropy (bit)"])
    saved = pd.read_csv(io.StringIO(pd.DataFrame(rows).to_csv()))
    pd.testing.assert_frame_equal(table3(saved.to_dict("records")), table)


def test_table3_of_no_rows_is_empty():
    assert table3([]).empty
