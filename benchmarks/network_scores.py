"""How a network is scored: its loss against the best that any image reaches, and its steps."""

from itertools import product

import numpy as np
import torch
import xarray as xr
from torch.nn.functional import avg_pool2d

from spfusion.science.cpi import extract_cpi, fit_attention
from spfusion.science.dbcst.losses import total_loss
from spfusion.science.encoding import INPUTS
from spfusion.science.metrics import fusion_metrics
from spfusion.settings.network import NetworkSettings

#: The channels and blocks on the curve of quality against cost.
SIZES = (8, 1), (16, 1), (16, 2), (32, 1)
SIDE = 96
#: Pixels at a crop's edge lie in few SSIM windows and could cheat, so a margin goes unscored.
MARGIN = 8
INNER = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
ITERATIONS = 500
STEPS = (0.2, 0.8), (0.0, 1.0), (0.0, 0.2), (0.1, 0.3), (0.4, 0.6), (0.7, 0.9), (0.8, 1.0)


def cpi(weights, pair, attention=None):
    """Run the network on an (input, y, x) pair as the pipeline does."""
    attention = attention_of(weights, pair) if attention is None else attention
    return extract_cpi(_dataset(INPUTS, pair), weights, attention, NetworkSettings()).values


def attention_of(weights, pair):
    return fit_attention(_dataset(INPUTS, pair), weights, NetworkSettings())


def _dataset(names, planes):
    images = {name: (("y", "x"), plane) for name, plane in zip(names, planes, strict=True)}
    return xr.Dataset(images | {"quality": (("y", "x"), np.zeros(planes[0].shape, np.uint8))})


def crops(images):
    """Cut the centre of each quarter of (channel, y, x)."""
    reach, (height, width) = SIDE // 2 + MARGIN, images.shape[1:]
    centres = product((height // 4, 3 * height // 4), (width // 4, 3 * width // 4))
    cut = [images[:, y - reach : y + reach, x - reach : x + reach] for y, x in centres]
    return torch.tensor(np.stack(cut))


def crop_loss(fused, sources):
    return total_loss(fused[INNER], sources[INNER]).mean().item()


def loss_of(image, pair):
    """Give the paper's total loss of a fused image on the fixed crops."""
    return crop_loss(crops(image[None]), crops(pair))


def limit_of(pair, keep_steps=False):
    """Give the loss of pixels that Adam has optimised directly, starting from the plain mean.

    An image in [0, 1] that keeps 40% of every step in A and in D has a level from 0.4 (A + D) to
    0.2 more. With `keep_steps`, the mean of each quarter of a crop is held to that.
    """
    sources = crops(pair)
    lowest = 0.4 * sources.sum(1, keepdim=True)
    pixels = sources.mean(1, keepdim=True).requires_grad_()
    optimizer = torch.optim.Adam([pixels], eps=1e-12)
    for iteration in range(ITERATIONS):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - iteration / ITERATIONS) ** 2
        optimizer.zero_grad()
        excess = (avg_pool2d((pixels - lowest)[INNER], SIDE // 2) - 0.1).abs() - 0.1
        (total_loss(pixels, sources).sum() + keep_steps * excess.relu().sum()).backward()
        optimizer.step()
        pixels.data.clamp_(0, 1)
    return crop_loss(pixels, sources)


def closed(mean, network, limit):
    """Give the share of the way from the mean's loss to the limit, summed over scenes."""
    return np.sum(np.subtract(mean, network)) / np.sum(np.subtract(mean, limit))


def kept_shares(weights, attention=None, noise=0.0):
    """Give the share of each step in one input that is left 40 px and more from the edge."""
    rng, shares = np.random.default_rng(0), []
    for stepped, other, (low, high) in product((0, 1), (0.1, 0.5, 0.9), STEPS):
        pair = np.full((2, 32, 144), other)
        pair[stepped] = np.repeat([low, high], 72)
        pair = (pair + rng.normal(0, noise, pair.shape)).clip(0, 1).astype(np.float32)
        fused = cpi(weights, pair, attention)
        height = pair[stepped, :, -32:].mean() - pair[stepped, :, :32].mean()
        shares.append((fused[:, -32:].mean() - fused[:, :32].mean()) / height)
    return np.array(shares)


def metrics_of(image, pair):
    """Give the paper's metrics of a fused image, by (metric, source)."""
    planes = np.rint(255 * np.stack([*pair, image])).astype(np.uint8)
    rows = fusion_metrics(_dataset(("aolp", "dolp", "cpi"), planes), {"cpi": ("aolp", "dolp")})
    return {(row["metric"], row["source"] or row["image"]): row["value"] for row in rows}
