"""The paper's three losses (Eq. 2 to 4), on (image, 1, y, x) and its (image, 2, y, x) sources."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

_SSIM_WEIGHT, _MSE_WEIGHT = 0.7, 0.3
#: The promise is 40%, and this leaves a margin.
_KEPT_SHARE = 0.45
#: Levels stay this far inside [0, 1]. Attention shifts them, and clipping would eat a step.
_HEADROOM = 0.035
_WINDOW, _SIGMA = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2


def total_loss(fused: Tensor, sources: Tensor) -> Tensor:
    """Give L_base + L_set + L_grad for each image."""
    edges = gradient(sources)
    return base_loss(fused, sources) + set_loss(fused, sources, edges) + grad_loss(fused, edges)


def base_loss(fused: Tensor, sources: Tensor) -> Tensor:
    """Sum 0.7 (1 - SSIM) + 0.3 MSE over the two sources."""
    error = (fused - sources).square().mean((2, 3))
    return (_SSIM_WEIGHT * (1 - ssim(fused, sources)) + _MSE_WEIGHT * error).sum(1)


def set_loss(fused: Tensor, sources: Tensor, edges: Tensor) -> Tensor:
    """Give the L1 distance to the source with the larger gradient; in a tie, to their mean."""
    share = (1 + torch.sign(edges[:, :1] - edges[:, 1:])) / 2
    inner = sources[..., 1:-1, 1:-1]
    target = torch.lerp(inner[:, 1:], inner[:, :1], share)
    return (fused[..., 1:-1, 1:-1] - target).abs().mean((1, 2, 3))


def grad_loss(fused: Tensor, edges: Tensor) -> Tensor:
    """Give the L1 distance of the gradient g from the larger of the sources' 2g - g^2."""
    target = (edges * (2 - edges)).amax(1, keepdim=True)
    return (gradient(fused) - target).abs().mean((1, 2, 3))


def step_loss(fused: Tensor, sources: Tensor) -> Tensor:
    """Give how far the output falls short of keeping a step in one input. It is not the paper's.

    The paper's loss is content to follow one source and drop the other's level, which makes two
    materials alike. Here the images lie on a grid, along which A and then D rises.
    """
    level, sources = fused.mean((2, 3, 4)), sources.mean((3, 4))
    outside = (level - 0.5).abs() - (0.5 - _HEADROOM)
    shortfalls = [
        _KEPT_SHARE * sources[..., axis].diff(dim=axis) - level.diff(dim=axis) for axis in (0, 1)
    ]
    return torch.stack([each.relu().sum() for each in (*shortfalls, outside)]).sum() / len(level)


def edge_loss(fused: Tensor, stepped: Tensor) -> Tensor:
    """Give the same shortfall beside edges, between any two columns that lie across one.

    `stepped` is the (image, x) level of the one input that changes.
    """
    profile = fused.mean((1, 2))
    rise, kept = (row[:, :, None] - row[:, None] for row in (stepped, profile))
    return (_KEPT_SHARE * rise - kept).relu().where(rise > 0, 0).mean((1, 2)).sum()


def gradient(images: Tensor) -> Tensor:
    """Give the Sobel magnitude over 4, which is 1 on a full step, inside a border of 1 px."""
    across = images[..., 2:] - images[..., :-2]
    down = images[..., 2:, :] - images[..., :-2, :]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    # The root has no derivative at zero.
    return (across.square() + down.square() + 1e-12).sqrt() / 4


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Give the mean SSIM of each channel, in Gaussian windows that lie inside the image."""
    mean1, mean2 = _blur(first), _blur(second)
    product, squares = mean1 * mean2, mean1.square() + mean2.square()
    covariance = _blur(first * second) - product
    variances = _blur(first.square()) + _blur(second.square()) - squares
    luminance = (2 * product + _C1) / (squares + _C1)
    return (luminance * (2 * covariance + _C2) / (variances + _C2)).mean((2, 3))


def _blur(images: Tensor) -> Tensor:
    # On crops, two matrix products are many times faster than a one-channel convolution.
    down, across = (_blur_matrix(side, images.device) for side in images.shape[-2:])
    return down @ (images @ across.T)


@lru_cache(maxsize=8)
def _blur_matrix(side: int, device: torch.device) -> Tensor:
    offsets = torch.arange(side) - torch.arange(_WINDOW // 2, side - _WINDOW // 2)[:, None]
    weights = torch.exp(-(offsets**2) / (2 * _SIGMA**2)) * (offsets.abs() <= _WINDOW // 2)
    return F.normalize(weights, p=1, dim=1).to(device)
