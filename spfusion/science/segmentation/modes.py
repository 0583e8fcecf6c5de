"""Finding the distinct crowds in a cloud of points."""

import numpy as np

# Distances are in units of the spread expected within one material.
_SEPARATION = 2.6
_LEAST_SHARE = 0.002
_MOST_MODES = 8
_MOST_CELLS = 1200
_REFINEMENTS = 5


def find_modes(points: np.ndarray, count: int | None = None) -> np.ndarray:
    """Give the centres of the crowds among ``(point, feature)``, the largest first.

    A mode is a peak of density that lies far from any denser place (Rodriguez and Laio, 2014),
    so a smooth spread is never cut in two and the number of modes need not be known. With a
    `count`, that many of the most distinct peaks are taken.
    """
    cells, shares = _bin(points)
    distances = squared_distances(cells, cells)
    density = np.exp(-distances / 2) @ shares
    order = np.argsort(-density, kind="stable")
    cells, density, distances = cells[order], density[order], distances[np.ix_(order, order)]
    distances[np.triu_indices(len(cells))] = np.inf
    isolation = np.sqrt(distances.min(axis=1))
    # Peaks that hold next to nothing rank last.
    distinctness = np.where(density > _LEAST_SHARE / 2, isolation, density)
    count = count or min(int((distinctness > _SEPARATION).sum()), _MOST_MODES) or 1
    centres = cells[np.argsort(-distinctness, kind="stable")[:count]]
    for _ in range(_REFINEMENTS):
        members = nearest(points, centres)
        sizes = np.bincount(members)
        largest_first = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        centres = np.stack([points[members == index].mean(axis=0) for index in largest_first])
    return centres


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Index each point's nearest centre."""
    return squared_distances(points, centres).argmin(axis=1)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give the squared distance from every row of `first` to every row of `second`."""
    lengths = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1)
    return (lengths - 2 * first @ second.T).clip(0)


def _bin(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and the share of the points in each of the fullest cells of a unit grid."""
    corners = np.floor(points - points.min(axis=0)).astype(np.intp)
    keys = np.ravel_multi_index(tuple(corners.T), corners.max(axis=0) + 1)
    _, members, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(members, feature) / sizes for feature in points.T], axis=1)
    fullest = np.argsort(-sizes, kind="stable")[:_MOST_CELLS]
    return means[fullest].astype(np.float32), sizes[fullest] / len(points)
