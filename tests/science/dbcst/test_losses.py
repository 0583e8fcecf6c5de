import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from spfusion.science.dbcst.batches import draw_edges, draw_levels
from spfusion.science.dbcst.losses import edge_loss, gradient, set_loss, step_loss, total_loss


def sobel(image):
    return np.hypot(*(cv2.Sobel(image, -1, *order) for order in ((1, 0), (0, 1))))[1:-1, 1:-1] / 4


@given(st.integers(11, 40), st.integers(11, 40))
def test_the_total_follows_the_paper_with_scikit_image_and_opencv(height, width):
    rng = np.random.default_rng(height * width)
    a, d = sources = rng.random((2, height, width))
    fused = 0.6 * a + 0.4 * rng.random((height, width))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    base = sum(
        0.7 * (1 - structural_similarity(fused, source, **options))
        + 0.3 * np.mean((fused - source) ** 2)
        for source in sources
    )
    nearest = np.where(sobel(a) > sobel(d), (fused - a)[1:-1, 1:-1], (fused - d)[1:-1, 1:-1])
    sharpest = np.maximum(*(2 * sobel(source) - sobel(source) ** 2 for source in sources))
    expected = base + np.abs(nearest).mean() + np.abs(sobel(fused) - sharpest).mean()
    found = total_loss(torch.tensor(fused[None, None]).float(), torch.tensor(sources[None]).float())
    assert found.item() == pytest.approx(expected, abs=2e-5)  # float32 against float64


def test_flat_sources_favour_neither_and_give_a_finite_gradient():
    sources = torch.tensor([0.2, 0.8]).view(1, 2, 1, 1).expand(1, 2, 16, 16)
    fused = torch.full((1, 1, 16, 16), 0.5, requires_grad=True)
    assert set_loss(fused, sources, gradient(sources)).item() == pytest.approx(0, abs=1e-7)
    total_loss(fused, sources).backward()
    assert fused.grad.isfinite().all()


def test_the_step_loss_spares_a_mean_with_headroom_but_not_one_source_or_a_clipped_sum():
    grid = torch.tensor(draw_levels(np.zeros((2, 8, 8)), np.random.default_rng(0)))
    assert step_loss(0.04 + 0.92 * grid.mean(2, keepdim=True), grid) == 0
    for fused in (grid[:, :, :1], grid[:, :, 1:], grid.sum(2, keepdim=True)):
        assert step_loss(fused, grid) > 0.1


def test_the_edge_loss_spares_the_mean_but_not_one_source_or_a_blurred_mean():
    pairs, stepped = map(torch.tensor, draw_edges(np.zeros((2, 8, 8)), np.random.default_rng(0)))
    mean = pairs.mean(1, keepdim=True)
    assert edge_loss(mean, stepped) == 0
    blurred = torch.nn.functional.avg_pool2d(mean, 15, 1, 7, count_include_pad=False)
    for fused in (pairs[:, :1], pairs[:, 1:], blurred):
        assert edge_loss(fused, stepped) > 0.001
