"""Running a trained network over a frame, in batches of overlapping tiles.

Tiles overlap by the network's whole reach and share the frame's attention. Neighbours therefore
agree to rounding wherever they meet, and the result does not depend on the size of a tile.
"""

import math
import threading
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from spfusion.science.dbcst.devices import find_device
from spfusion.science.dbcst.network import DBCST
from spfusion.science.dbcst.weights import CELL, Weights

_CPU_TILE, _GPU_TILE = 256, 1024
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 16, 1 << 23


class Runner:
    """A network on its device."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.device = device
        self.network = DBCST.from_weights(weights).requires_grad_(False).to(device)
        self.tile, self.batch_pixels = _CPU_TILE, _CPU_BATCH_PIXELS

    def attend(self, patches: np.ndarray) -> np.ndarray:
        """Give a frame's attention from its (input, 5, point, 5) patches."""
        return self.network.attend(self._tensor(patches)[None])[0].cpu().numpy()

    def fuse(
        self,
        pair: np.ndarray,
        attention: np.ndarray,
        rows: slice = slice(None),
        tile: int | None = None,
    ) -> np.ndarray:
        top, bottom, _ = rows.indices(pair.shape[1])
        height, width, halo = bottom - top, pair.shape[2], self.network.architecture.halo
        (down, tall), (across, wide) = (_divide(n, tile or self.tile) for n in (height, width))
        below = top + down * tall + halo - pair.shape[1]
        margins = (halo, across * wide - width + halo, halo - top, below)
        padded = F.pad(self._tensor(pair), margins, mode="replicate")
        tiles = padded.unfold(1, tall + 2 * halo, tall).unfold(2, wide + 2 * halo, wide)
        tiles = tiles.flatten(1, 2).transpose(0, 1)
        gram = self._tensor(attention)[None]
        batches = tiles.split(max(1, self.batch_pixels // tiles[0, 0].numel()))
        fused = torch.cat([self.network(b, gram)[:, 0, halo:-halo, halo:-halo] for b in batches])
        frame = fused.unflatten(0, (down, across)).transpose(1, 2).reshape(down * tall, -1)
        return frame[:height, :width].clamp(0, 1).cpu().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)


def _divide(length: int, tile: int) -> tuple[int, int]:
    """Give the number and the side of equal tiles that cover `length`."""
    count = math.ceil(length / (tile // CELL * CELL))
    return count, CELL * math.ceil(length / count / CELL)


_BUILDING = threading.Lock()


def runner_for(weights: Weights, device: str) -> Runner:
    """Give this process's one runner of `weights` on `device`."""
    with _BUILDING:
        return _built(weights, device)


@lru_cache(maxsize=4)
def _built(weights: Weights, device: str) -> Runner:
    return Runner(weights, find_device(device))
