"""The labelled tiles that stand for a scene in learning, so that memory stays bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

import dask
import numpy as np
import xarray as xr

from spfusion.science import quality
from spfusion.science.segmentation.features import Inputs

#: Tiles' cores cover the scene once. Their margins give the pixels at a core's edge a context.
CORE, MARGIN = 128, 16
SIDE = CORE + 2 * MARGIN


@dataclass(frozen=True)
class Tiles:
    """``planes(tile, plane, y, x)``, NaN for no data, and their ``labels(tile, y, x)``."""

    planes: np.ndarray
    labels: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Gather the tiles of several scenes."""
        return cls(
            *(np.concatenate([vars(part)[key] for part in parts]) for key in ("planes", "labels"))
        )


def cut_tiles(products: xr.Dataset, labels: np.ndarray, inputs: Inputs, limit: int) -> Tiles:
    """Load up to `limit` tiles that hold labels, and at least one for each class.

    Saturated, dark and moved pixels count as unlabelled.
    """
    flags = products["quality"].values
    labels = np.where(flags & quality.UNFIT, 0, labels)
    corners = _choose(labels, limit)
    windows = [
        np.s_[
            max(top - MARGIN, 0) : top + CORE + MARGIN, max(left - MARGIN, 0) : left + CORE + MARGIN
        ]
        for top, left in corners
    ]
    planes = inputs.planes(products)
    cuts = dask.compute(*([plane[window].copy() for plane in planes] for window in windows))
    tiles = Tiles(
        np.full((len(corners), len(planes), SIDE, SIDE), np.nan, np.float32),
        np.zeros((len(corners), SIDE, SIDE), labels.dtype),
    )
    for tile, (corner, window, cut) in enumerate(zip(corners, windows, cuts, strict=True)):
        (top, left), (height, width) = (0 if at else MARGIN for at in corner), cut[0].shape
        place = np.s_[..., top : top + height, left : left + width]
        tiles.planes[tile][place] = np.where(flags[window] & quality.NO_DATA, np.nan, cut)
        tiles.labels[tile][place] = labels[window]
    return tiles


def _choose(labels: np.ndarray, limit: int) -> list[tuple[int, int]]:
    """Take tiles for each class in turn, so that a rare class keeps all of its own."""
    height, width = labels.shape
    corners = [(top, left) for top in range(0, height, CORE) for left in range(0, width, CORE)]
    by_class: dict[int, list[tuple[int, int]]] = {}
    for place in np.random.default_rng(0).permutation(len(corners)):
        top, left = corners[place]
        counts = np.bincount(labels[top : top + CORE, left : left + CORE].ravel())
        for code in np.flatnonzero(counts[1:]):
            by_class.setdefault(int(code), []).append((top, left))
    in_turn = (corner for turn in zip_longest(*by_class.values()) for corner in turn if corner)
    return sorted(list(dict.fromkeys(in_turn))[: max(limit, len(by_class))])
