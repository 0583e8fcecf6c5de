"""Flagging pixels that moved between the polarizer's exposures."""

from functools import partial

import cv2
import numpy as np
import xarray as xr

from spfusion.science import quality
from spfusion.science.strips import map_strips


def flag_moved(registered: xr.Dataset) -> xr.Dataset:
    """Set the moved flag where the frames fit no polarization, and depolarize those pixels."""
    if "polarized" not in registered or registered.sizes["angle"] < 4:
        return registered
    phase = np.radians(2 * registered["polarizer"].values)
    design = np.stack([np.ones_like(phase), np.cos(phase), np.sin(phase)], axis=1)
    null = np.linalg.svd(design)[0][:, 3:].T.astype(np.float32)
    frames = registered["polarized"]
    stilled, flags = map_strips(
        partial(_still, null),
        frames.data,
        registered["quality"].data,
        outputs=[(frames.shape[:2], np.float32), ((), np.uint8)],
        halo=16,
    )
    return registered.assign(
        polarized=frames.copy(data=stilled), quality=registered["quality"].copy(data=flags)
    )


def _still(null: np.ndarray, frames: np.ndarray, flags: np.ndarray) -> list[np.ndarray]:
    grey = frames.sum(axis=0)
    misfit = sum(cv2.blur(part, (3, 3)) ** 2 for part in np.tensordot(null, grey, 1))
    seeds = (misfit > (0.25 * cv2.blur(grey.mean(axis=0), (3, 3))) ** 2).astype(np.float32)
    moved = cv2.blur(seeds, (9, 9)) > 0.5
    stilled = np.where(moved, frames.mean(axis=1, keepdims=True), frames)
    return [stilled, flags | moved * np.uint8(quality.MOVED)]
