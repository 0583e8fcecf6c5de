"""Locating every frame by matching it with the frames that look most like it.

Neighbouring angles and wavelengths match where opposite ones may not. The pairs form a spanning
tree, and a pair that fails is replaced by the next most alike.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from spfusion.errors import SpfusionError
from spfusion.science.registration.crop import Footprint
from spfusion.science.registration.detail import Detail
from spfusion.science.registration.exposures import Exposure, dissimilarity
from spfusion.science.registration.geometry import Link
from spfusion.science.registration.malus import fits_unmoved
from spfusion.science.registration.pairs import Pair, Survey, match_pairs

_FAILURES_PER_FRAME = 3
_IN_PLACE = Link(np.eye(3), in_place=True)


def locate_frames(
    exposures: Sequence[Exposure], method: str
) -> tuple[list[np.ndarray], list[Footprint]]:
    """Find each frame's matrix from the first, and its footprint. Featureless frames stay put."""
    links, surveys = _link_frames(exposures, method)
    for series in _polarizer_series(exposures):
        links = _checked(series, links, surveys)

    groups = [_follow(frame, links) for frame in exposures]
    # A match proves that a frame has detail, however faint.
    matched = {frame for pair, link in links.items() if link is not _IN_PLACE for frame in pair}
    detailed = matched | {frame for frame in exposures if surveys[frame].detail is Detail.CLEAR}
    placed = max((group for group in groups if detailed & group.keys()), key=len, default={})
    if strays := [frame.file for frame in exposures if frame in detailed - placed.keys()]:
        raise SpfusionError(
            f"{', '.join(strays)} cannot be aligned with {next(iter(placed)).file}: too little "
            "detail matches. Check that they show one scene; if they are aligned already, "
            "set register.enabled=false"
        )
    moving = {frame.stack for frame, link in placed.items() if not link.in_place}
    moved = {frame: link.matrix for frame, link in placed.items() if frame.stack in moving}
    matrices = [moved.get(frame, np.eye(3)) for frame in exposures]
    return matrices, [surveys[frame].footprint for frame in exposures]


def _link_frames(
    exposures: Sequence[Exposure], method: str
) -> tuple[dict[Pair, Link], dict[Exposure, Survey]]:
    untried = sorted(combinations(exposures, 2), key=lambda pair: dissimilarity(*pair))
    links: dict[Pair, Link] = {}
    surveys: dict[Exposure, Survey] = {}
    failures: Counter[Exposure] = Counter()
    while pairs := _spanning_pairs(untried, list(links)):
        found, seen = match_pairs(pairs, method)
        links, surveys = links | found, surveys | seen
        # A pair with a featureless frame in it says nothing against the other frame.
        for pair in set(pairs) - found.keys():
            failures.update(frame for frame, other in (pair, pair[::-1]) if _is_clear(seen[other]))
        linked = {frame for pair in links for frame in pair}
        hopeless = {
            frame
            for frame in surveys.keys() - linked
            if failures[frame] >= _FAILURES_PER_FRAME or not _is_clear(surveys[frame])
        }
        untried = [pair for pair in untried if pair not in pairs and hopeless.isdisjoint(pair)]
    return links, surveys


def _is_clear(survey: Survey) -> bool:
    return survey.detail is Detail.CLEAR


def _spanning_pairs(candidates: Sequence[Pair], joined: Sequence[Pair]) -> list[Pair]:
    """Pick, by Kruskal's algorithm, the first `candidates` that connect what is still apart."""
    groups: dict[Exposure, set[Exposure]] = {}
    picked = []
    for pair in [*joined, *candidates]:
        first, second = (groups.get(frame, {frame}) for frame in pair)
        if first != second:
            groups |= dict.fromkeys(first | second, first | second)
            picked.append(pair)
    return picked[len(joined) :]


def _polarizer_series(exposures: Sequence[Exposure]) -> list[list[Exposure]]:
    """Give the exposures of each band that has a file for each of four angles or more."""
    series: dict[str, list[Exposure]] = {}
    for frame in exposures:
        if frame.stack == "polarized":
            series.setdefault(frame.planes[0].band, []).append(frame)
    return [frames for frames in series.values() if len(frames) > 3]


def _checked(
    series: list[Exposure], links: dict[Pair, Link], surveys: dict[Exposure, Survey]
) -> dict[Pair, Link]:
    """Overrule the matches within a series that obeys Malus's law better where it lies."""
    found = _follow(series[0], links)
    is_whole = all(frame in found for frame in series)
    if not fits_unmoved(
        [frame.planes[0].angle or 0 for frame in series],
        [surveys[frame].thumbnail for frame in series],
        [found[frame].matrix for frame in series] if is_whole else None,
    ):
        return links
    others = {pair: link for pair, link in links.items() if not set(pair) <= set(series)}
    return others | dict.fromkeys(combinations(series, 2), _IN_PLACE)


def _follow(root: Exposure, links: dict[Pair, Link]) -> dict[Exposure, Link]:
    """Compose the links from `root` to every frame that is connected with it."""
    steps = links | {(second, first): link.reversed() for (first, second), link in links.items()}
    reached = {root: _IN_PLACE}
    while onward := {
        second: reached[first].then(link)
        for (first, second), link in steps.items()
        if first in reached and second not in reached
    }:
        reached |= onward
    return reached
