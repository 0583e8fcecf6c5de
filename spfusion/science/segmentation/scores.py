"""How well a class map agrees with labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: Class codes are one byte, and 0 is no class.
CODES = 256


@dataclass(frozen=True)
class ClassScore:
    """One class's agreement with its labels, and the number of pixels labelled so."""

    iou: float
    f1: float
    pixels: int


def confusion(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Count pixels as ``matrix[label, class]``, leaving out those with code 0 in either.

    Every matrix is 256 by 256, so those of several strips or scenes add up.
    """
    counted = (labels != 0) & (classes != 0)
    cells = labels[counted].astype(np.intp) * CODES + classes[counted]
    return np.bincount(cells, minlength=CODES**2).reshape(CODES, CODES)


def class_scores(matrix: np.ndarray) -> dict[int, ClassScore]:
    """Score, by code, every class that is labelled or mapped.

    >>> class_scores(confusion(np.array([1, 1, 2, 0]), np.array([1, 2, 2, 2])))[1]
    ClassScore(iou=0.5, f1=0.6666666666666666, pixels=2)
    """
    hits, labelled = np.diag(matrix), matrix.sum(axis=1)
    both = labelled + matrix.sum(axis=0)
    return {
        int(code): ClassScore(
            iou=float(hits[code] / (both[code] - hits[code])),
            f1=float(2 * hits[code] / both[code]),
            pixels=int(labelled[code]),
        )
        for code in np.flatnonzero(both)
    }


def mean_iou(matrix: np.ndarray, without: int | None = None) -> float:
    """Average the IoU of the labelled classes, but for the code `without`; NaN if there is none."""
    scores = class_scores(matrix)
    values = [score.iou for code, score in scores.items() if score.pixels and code != without]
    return float(np.mean(values)) if values else np.nan


def best_codes(
    matrix: np.ndarray, clusters: Sequence[int], labels: Sequence[int]
) -> dict[int, int]:
    """Pair clusters with labels one to one, so that the most pixels agree.

    A cluster that shares no pixel with a label left for it stays unpaired.

    >>> best_codes(confusion(np.array([1, 1, 2]), np.array([2, 2, 1])), [1, 2], [1, 2])
    {2: 1, 1: 2}
    """
    from scipy.optimize import linear_sum_assignment

    overlap = matrix[np.ix_(list(labels), list(clusters))]
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    return {int(clusters[c]): int(labels[r]) for r, c in pairs if overlap[r, c]}
