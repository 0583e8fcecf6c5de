"""Matching pairs of frames side by side, with a few whole frames in memory at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import dask
import numpy as np

from spfusion.science.registration.crop import Footprint, survey_footprint
from spfusion.science.registration.detail import Detail, grade_detail
from spfusion.science.registration.exposures import Exposure
from spfusion.science.registration.features import match_features
from spfusion.science.registration.geometry import Link
from spfusion.science.registration.malus import Thumbnail
from spfusion.science.registration.phase import edges_agree, match_phase
from spfusion.science.registration.pyramid import Pyramid, to_frame
from spfusion.science.strips import survey_strips

Pair = tuple[Exposure, Exposure]

#: Pairs are matched together until they add up to this many pixels.
_PIXELS_AT_ONCE = 110_000_000
_THUMBNAIL_PIXELS = 70_000


class Survey(NamedTuple):
    """All that a worker reports of a frame."""

    footprint: Footprint
    detail: Detail
    thumbnail: Thumbnail


def match_pairs(
    pairs: Sequence[Pair], method: str
) -> tuple[dict[Pair, Link], dict[Exposure, Survey]]:
    """Give the links of the pairs that match, and a survey of every frame in `pairs`."""
    size = max(1, _PIXELS_AT_ONCE // pairs[0][0].grey.size)
    links: dict[Pair, Link | None] = {}
    surveys: dict[Exposure, Survey] = {}
    for batch in (pairs[start : start + size] for start in range(0, len(pairs), size)):
        frames = dict.fromkeys(frame for pair in batch for frame in pair)
        opened = {
            frame: dask.delayed(_open)(survey_strips(_strip, frame.grey), survey_footprint(frame))
            for frame in frames
        }
        found, seen = dask.compute(
            [
                dask.delayed(_match)(opened[a], opened[b], method, a.shares_band(b))
                for a, b in batch
            ],
            [opened[frame][1] for frame in frames],
        )
        links.update(zip(batch, found, strict=True))
        surveys.update(zip(frames, seen, strict=True))
    return {pair: link for pair, link in links.items() if link}, surveys


def _strip(rows: slice, window: slice, block: np.ndarray) -> np.ndarray:
    return block


def _open(strips: list[np.ndarray], footprint: Footprint) -> tuple[Pyramid, Survey]:
    pyramid = Pyramid(strips, footprint.content)
    level = pyramid.level_within(_THUMBNAIL_PIXELS)
    thumbnail = pyramid.levels[level], to_frame(level)
    return pyramid, Survey(footprint, grade_detail(pyramid), thumbnail)


def _match(
    reference: tuple[Pyramid, Survey], moving: tuple[Pyramid, Survey], method: str, one_band: bool
) -> Link | None:
    detail = min(reference[1].detail, moving[1].detail)
    if detail is Detail.NONE:
        return None
    frames, alike = (reference[0], moving[0]), one_band and detail is Detail.CLEAR
    link = match_features(*frames) if method == "features" else None
    if link and edges_agree(*frames, link.matrix, alike):
        return link
    return match_phase(*frames, alike)
