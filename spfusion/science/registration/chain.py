"""Locating every frame by matching it with the frames that look most like it.

Neighbouring angles and wavelengths match where opposite ones may not. The pairs form a spanning
tree, and a pair that fails is replaced by the next most alike.
"""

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

#: Frames that are connected, each with its link from the first.
Group = dict[Exposure, Link]

#: How many partners a frame is offered before it is given up.
_ROUNDS = 4
_IN_PLACE = Link(np.eye(3), in_place=True)


def locate_frames(
    exposures: Sequence[Exposure], method: str
) -> tuple[list[np.ndarray], list[Footprint]]:
    """Find each frame's matrix from the first, and its footprint. Featureless frames stay put."""
    links, surveys = _link_frames(exposures, method)
    for series in _polarizer_series(exposures):
        links = _checked(series, links, surveys)

    groups: list[Group] = []
    for frame in exposures:
        if not any(frame in group for group in groups):
            groups.append(_follow(frame, links))
    clear = {frame for frame in exposures if surveys[frame].detail is Detail.CLEAR}
    _refuse_strays([group for group in groups if clear & group.keys()])

    placed = {frame: link for group in groups for frame, link in group.items()}
    moving = {frame.stack for frame, link in placed.items() if not link.in_place}
    matrices = [placed[f].matrix if f.stack in moving else np.eye(3) for f in exposures]
    return matrices, [surveys[frame].footprint for frame in exposures]


def _link_frames(
    exposures: Sequence[Exposure], method: str
) -> tuple[dict[Pair, Link], dict[Exposure, Survey]]:
    untried = sorted(combinations(exposures, 2), key=lambda pair: dissimilarity(*pair))
    links: dict[Pair, Link] = {}
    surveys: dict[Exposure, Survey] = {}
    for _ in range(_ROUNDS):
        if not (pairs := _spanning_pairs(untried, list(links))):
            break
        found, seen = match_pairs(pairs, method)
        links, surveys = links | found, surveys | seen
        unlinked = surveys.keys() - {frame for pair in links for frame in pair}
        featureless = {frame for frame in unlinked if surveys[frame].detail < Detail.CLEAR}
        untried = [pair for pair in untried if pair not in pairs and featureless.isdisjoint(pair)]
    return links, surveys


def _refuse_strays(groups: Sequence[Group]) -> None:
    """Name the frames outside the largest of `groups`, all of which have clear detail."""
    if len(groups) < 2:
        return
    largest = max(groups, key=len)
    strays = ", ".join(frame.file for group in groups if group is not largest for frame in group)
    raise SpfusionError(
        f"{strays} cannot be aligned with {next(iter(largest)).file}: too little detail matches. "
        "If they do show one scene, set register.enabled=false to take them as they are"
    )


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


def _follow(root: Exposure, links: dict[Pair, Link]) -> Group:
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
