"""Drawing the patches that the segmenter learns from, varied as another capture would vary them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from spfusion.science.segmentation.features import Inputs
from spfusion.science.segmentation.tiles import CORE, MARGIN, SIDE

_PATCH = 32
#: Of each batch, some patches are centred on each class in turn and the rest on mistakes.
_BY_CLASS, _BY_MISTAKE = 8, 8
_CELL = 16
#: Mistakes are drawn from at least this many cells, so that an object which the labels missed
#: cannot outweigh the labelled ones of its kind.
_HARD_CELLS = 200

# Standard deviations of what is varied: in natural logarithms, but for AoLP in radians.
_ZOOM = 0.07
_EXPOSURE = 0.08
_BAND_GAIN = 0.015
_DOLP_GAIN = 0.15
_AOLP = math.radians(5)
_SPLICE = 0.5
#: The background stands for everything else, also what no labelled scene shows. Patches that hold
#: nothing but it are varied up to this many times as widely.
_OPENNESS = 6


class Patches:
    """Batches from compressed tiles, whose `targets` count classes from 1 and are 0 if unlabelled.

    `background` is the target that stands for everything else, or 0 if none does.
    It draws from torch's global generator.
    """

    def __init__(self, features: Tensor, targets: Tensor, inputs: Inputs, background: int) -> None:
        self._background = background
        self.features, self.targets, self._inputs = features, targets, inputs
        cores = functional.pad(core(targets), [MARGIN] * 4).flatten()
        self._by_class = [(cores == target).nonzero()[:, 0] for target in cores.unique() if target]
        self._hard = max(self._by_class, key=len)
        self._turn = 0

    def draw(self) -> tuple[Tensor, Tensor]:
        """Give ``features(patch, plane, y, x)`` and ``targets(patch, y, x)``."""
        turns = range(self._turn, self._turn + _BY_CLASS)
        self._turn += _BY_CLASS
        pools = [self._by_class[turn % len(self._by_class)] for turn in turns]
        centres = torch.cat([*(_some(pool, 1) for pool in pools), _some(self._hard, _BY_MISTAKE)])
        features, targets = self._cut(centres)
        return _splice(self._relight(features, targets), targets)

    def focus(self, errors: Tensor) -> None:
        """From now on, draw more where `errors`, over the tiles' cores, are worst."""
        padded = functional.pad(errors, [MARGIN] * 4)
        worst, places = functional.max_pool2d(padded, _CELL, return_indices=True)
        places += torch.arange(len(errors))[:, None, None] * SIDE**2
        worst, order = worst.flatten().topk(min(_HARD_CELLS, worst.numel()))
        hard = places.flatten()[order[worst > 0]]
        if len(hard):
            self._hard = torch.cat([hard, _some(self._hard, len(hard) // 2)])

    def _cut(self, centres: Tensor) -> tuple[Tensor, Tensor]:
        """Cut patches near pixels, each turned, zoomed and perhaps mirrored."""
        count = len(centres)
        tile, row, column = torch.unravel_index(centres, self.targets.shape)
        turn = torch.polar((_ZOOM * torch.randn(count)).exp(), math.tau * torch.rand(count))
        mirror = torch.randint(2, (count, 1, 1)) * 2 - 1
        shift = torch.randint(-_PATCH // 4, _PATCH // 4, (2, count, 1, 1))
        across = torch.arange(_PATCH) - _PATCH / 2
        offsets = torch.complex(mirror * across + shift[0], across[:, None] + shift[1])
        offsets = offsets * turn[:, None, None]
        rows = (row[:, None, None] + offsets.imag).round().long().clamp(0, SIDE - 1)
        columns = (column[:, None, None] + offsets.real).round().long().clamp(0, SIDE - 1)
        features = self.features[tile[:, None, None], :, rows, columns].permute(0, 3, 1, 2)
        return features, self.targets[tile[:, None, None], rows, columns].long()

    def _relight(self, features: Tensor, targets: Tensor) -> Tensor:
        count, bright = len(features), self._inputs.brightnesses
        plain = ((targets == self._background) | (targets == 0)).flatten(1).all(1)
        spread = (1 + plain * (_OPENNESS - 1) * torch.rand(count))[:, None, None, None]
        features[:, :bright] += spread * _EXPOSURE * torch.randn(count, 1, 1, 1)
        features[:, :bright] += spread * _BAND_GAIN * torch.randn(count, bright, 1, 1)
        if self._inputs.polarized:
            q, u, dolp = features[:, bright:].unbind(1)
            gain = (_DOLP_GAIN * torch.randn(count, 1, 1)).exp()
            turned = torch.complex(q, u) * torch.polar(gain, 2 * _AOLP * torch.randn(count, 1, 1))
            features[:, bright:] = torch.stack([turned.real, turned.imag, gain * dolp], 1)
        return features


def core(tiles: Tensor) -> Tensor:
    """Trim the margins from tiles."""
    return tiles[..., MARGIN : MARGIN + CORE, MARGIN : MARGIN + CORE]


def _some(pool: Tensor, count: int) -> Tensor:
    return pool[torch.randint(len(pool), (count,))]


def _splice(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Join patches along straight cuts, the more often the less of them is labelled.

    Scribbles keep clear of edges, and without these the network would never see one.
    """
    count = len(features)
    across = torch.arange(_PATCH) - _PATCH / 2
    angle = math.tau * torch.rand(count, 1, 1)
    beyond = angle.cos() * across + angle.sin() * across[:, None] > 4 * torch.randn(count, 1, 1)
    unlabelled = (targets == 0).float().mean((1, 2), keepdim=True)
    replaced = beyond & (torch.rand(count, 1, 1) < _SPLICE * unlabelled)
    return (
        torch.where(replaced[:, None], features.roll(1, 0), features),
        torch.where(replaced, targets.roll(1, 0), targets),
    )
