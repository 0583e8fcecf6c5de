"""Locating every frame by matching it with the frames that look most like it.

Neighbouring angles and wavelengths match where opposite ones may not. The pairs form a spanning
tree, and a pair that fails is replaced by the next most alike.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from spfusion.errors import SpfusionError
from spfusion.science.registration.crop import row_spans
from spfusion.science.registration.exposures import Exposure, dissimilarity
from spfusion.science.registration.features import match_features
from spfusion.science.registration.geometry import Link
from spfusion.science.registration.phase import match_phase
from spfusion.science.registration.pyramid import Pyramid
from spfusion.science.strips import survey_strips

Pair = tuple[Exposure, Exposure]
#: By file: the matrix from the reference frame, and the `row_spans` of the frame's data.
Located = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]

_MATCHERS = {"phase": match_phase, "features": match_features}
#: Frames are held whole while they are matched; this many pixels of them at a time.
_PIXELS_AT_ONCE = 110_000_000
_FAILURES_PER_FRAME = 3


def locate_in_place(exposures: Sequence[Exposure]) -> Located:
    """Take the frames as aligned, and only find where their data lies."""
    surveys = {exposure.file: survey_strips(_strip_spans, exposure.grey) for exposure in exposures}
    spans = {file: np.hstack(strips) for file, strips in dask.compute(surveys)[0].items()}
    return {file: np.eye(3) for file in spans}, spans


def locate_frames(exposures: Sequence[Exposure], method: str) -> Located:
    """Find each frame's matrix from the first. Featureless frames stay where they are."""
    untried = sorted(combinations(exposures, 2), key=lambda pair: dissimilarity(*pair))
    links: dict[Pair, Link] = {}
    spans: dict[str, np.ndarray] = {}
    featureless: set[Exposure] = set()
    failures: Counter[Exposure] = Counter()
    while pairs := _spanning_pairs(untried, list(links)):
        for batch in _batches(pairs):
            matches, surveys = _match(batch, method)
            spans |= {exposure.file: rows for exposure, (rows, _) in surveys.items()}
            featureless |= {exposure for exposure, (_, blank) in surveys.items() if blank}
            links |= {pair: link for pair, link in matches.items() if link}
        failures.update(frame for pair in pairs if pair not in links for frame in pair)
        linked = {frame for pair in links for frame in pair}
        hopeless = featureless | {f for f, n in failures.items() if n >= _FAILURES_PER_FRAME}
        untried = [p for p in untried if p not in pairs and (hopeless - linked).isdisjoint(p)]

    groups = [_follow(exposure, links) for exposure in exposures]
    detailed = [group for group in groups if group.keys() - featureless]
    placed = max(detailed, key=len, default={})
    strays = [frame.file for frame in exposures if frame not in featureless | placed.keys()]
    if strays:
        raise SpfusionError(
            f"{', '.join(strays)} cannot be aligned with {next(iter(placed)).file}: no detail "
            "matches. Check that they show one scene; if they are aligned already, "
            "set register.enabled=false"
        )
    moving = {frame.stack for frame, link in placed.items() if not link.in_place}
    moved = {frame: link.matrix for frame, link in placed.items() if frame.stack in moving}
    return {frame.file: moved.get(frame, np.eye(3)) for frame in exposures}, spans


def _strip_spans(rows: slice, window: slice, block: np.ndarray) -> np.ndarray:
    return row_spans(block)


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


def _batches(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    size = max(1, _PIXELS_AT_ONCE // pairs[0][0].grey.size)
    return (pairs[start : start + size] for start in range(0, len(pairs), size))


def _match(
    pairs: Sequence[Pair], method: str
) -> tuple[dict[Pair, Link | None], dict[Exposure, tuple[np.ndarray, bool]]]:
    """Match `pairs` side by side. Only matrices and small surveys leave the workers."""
    frames = dict.fromkeys(frame for pair in pairs for frame in pair)
    pyramids = {frame: _lazy_pyramid(frame) for frame in frames}
    matches, surveys = dask.compute(
        [dask.delayed(_MATCHERS[method])(*map(pyramids.get, pair)) for pair in pairs],
        [(pyramid.spans, pyramid.featureless) for pyramid in pyramids.values()],
    )
    return dict(zip(pairs, matches, strict=True)), dict(zip(frames, surveys, strict=True))


def _lazy_pyramid(frame: Exposure) -> Delayed:
    grey = frame.grey
    if isinstance(grey, da.Array):
        grey = grey.rechunk(-1).to_delayed(optimize_graph=False).item()
    return dask.delayed(Pyramid)(grey)


def _follow(root: Exposure, links: dict[Pair, Link]) -> dict[Exposure, Link]:
    """Compose the links from `root` to every frame that is connected with it."""
    steps = links | {(second, first): link.reversed() for (first, second), link in links.items()}
    reached = {root: Link(np.eye(3), in_place=True)}
    while onward := {
        second: reached[first].then(link)
        for (first, second), link in steps.items()
        if first in reached and second not in reached
    }:
        reached |= onward
    return reached
