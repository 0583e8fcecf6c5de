"""Learning the segmenter's network from labelled tiles."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from spfusion.science.segmentation.features import Inputs, compress
from spfusion.science.segmentation.network import Network
from spfusion.science.segmentation.patches import Patches, core
from spfusion.science.segmentation.tiles import Tiles

_FEWEST_STEPS, _MOST_STEPS = 300, 3200
_LEARNING_RATE = 0.01
#: At these shares of the way, the network is run over every tile to find its mistakes.
_REVIEWS = 0.15, 0.3, 0.45, 0.6, 0.7, 0.8
#: The brightness, as a share of its median, below which the scale stops being logarithmic.
_KNEE = 0.1
#: Whitening leaves alone what varies less than this, which is mostly noise.
_LEAST_SPREAD = 0.03


def train(
    tiles: Tiles,
    inputs: Inputs,
    codes: Sequence[int],
    background: int | None = None,
    watch: Callable[[range], Iterable[int]] = iter,
) -> dict[str, np.ndarray]:
    """Give the numbers of a network that tells the classes `codes` apart.

    `background` is the code, if any, that stands for everything else.
    The same tiles give the same network. More labels get more steps, which pass through `watch`.
    """
    ranks = np.zeros(256, np.uint8)
    ranks[list(codes)] = np.arange(len(codes)) + 1
    targets = torch.from_numpy(ranks[tiles.labels])
    steps = int(np.clip(2 * math.sqrt(core(targets).count_nonzero()), _FEWEST_STEPS, _MOST_STEPS))
    threads = torch.get_num_threads()
    # Batches this small gain little from more threads, and one thread sums in a fixed order.
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            network = Network(inputs.count, inputs.brightnesses, len(codes))
            features = _normalise(network, tiles.planes)
            patches = Patches(features, targets, inputs, int(ranks[background or 0]))
            _descend(network, patches, steps, watch)
    finally:
        torch.set_num_threads(threads)
    return {name: value.contiguous().numpy() for name, value in network.state_dict().items()}


def _normalise(network: Network, planes: np.ndarray) -> Tensor:
    """Fit the network's fixed scales to the tiles, and give these compressed."""
    pixels = np.moveaxis(planes, 1, 0)[:, np.isfinite(planes).all(1) & _sparse(planes)]
    knees = _KNEE * np.median(np.abs(pixels[: len(network.knees)]), axis=1)
    knees[knees == 0] = knees.max() or 1
    sample = compress(pixels[..., None], knees)[..., 0]
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample, bias=True)))
    network.knees[:] = torch.from_numpy(knees)
    network.mean[:] = torch.from_numpy(sample.mean(1))
    network.whitening[:] = torch.from_numpy(axes / np.sqrt(variances + _LEAST_SPREAD**2) @ axes.T)
    return torch.from_numpy(compress(planes, knees))


def _sparse(planes: np.ndarray) -> np.ndarray:
    """Mark as many of each tile's pixels as make about one tile in all."""
    height, width = planes.shape[-2:]
    return np.arange(height * width).reshape(height, width) % (len(planes) | 1) == 0


def _descend(
    network: Network,
    patches: Patches,
    steps: int,
    watch: Callable[[range], Iterable[int]],
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, steps, pct_start=0.15)
    reviews = {int(share * steps) for share in _REVIEWS}
    for step in watch(range(steps)):
        if step in reviews:
            patches.focus(_errors(network, patches.features, patches.targets))
        batch, wanted = patches.draw()
        optimiser.zero_grad()
        _loss(network(batch), wanted).backward()
        optimiser.step()
        schedule.step()


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, plus one minus a soft mean IoU, in which a small class counts in full."""
    labelled = targets > 0
    wanted = targets[labelled] - 1
    logs = logits.permute(0, 2, 3, 1)[labelled].T.contiguous().log_softmax(0)
    right = logs.gather(0, wanted[None])[0]
    shared = torch.zeros(len(logs)).index_add(0, wanted, right.exp())
    either = logs.exp().sum(1) + torch.bincount(wanted, minlength=len(logs)) - shared
    return -right.sum() / max(len(right), 1) + 1 - ((shared + 1) / (either + 1)).mean()


@torch.no_grad()
def _errors(network: Network, features: Tensor, targets: Tensor) -> Tensor:
    """Give, over the tiles' cores, the probability that goes to the wrong classes."""
    network.eval()
    errors = []
    for tile, wanted in zip(features, core(targets).long(), strict=True):
        probabilities = core(network(tile[None])[0]).contiguous().softmax(0)
        right = probabilities.gather(0, (wanted[None] - 1).clamp(0))[0]
        errors.append((1 - right) * (wanted > 0))
    network.train()
    return torch.stack(errors)
