"""Finding the distinct crowds in a cloud of points."""

import numpy as np

# Distances are in units of the spread expected within one material, and densities are the share
# of all points within about a bandwidth.
_BANDWIDTH = 0.7
_PEAK_DISTANCE, _PEAK_DENSITY = 2.5, 0.001
_REACH, _MOST_UNREACHED = 3.0, 0.15
_MOST_MODES = 6
_MOST_CELLS = 1200
_REFINEMENTS = 5


def find_modes(points: np.ndarray, count: int | None = None) -> np.ndarray:
    """Give the centres of the crowds among ``(point, feature)``, the largest first.

    Every peak of density that is far from any denser place is a crowd, however small (Rodriguez
    and Laio, 2014). Where materials blend into each other with no peaks, crowds are added until
    most points lie within reach of one. With a `count`, that many of the most distinct are taken.
    """
    cells, shares = _bin(points)
    distances = np.sqrt(squared_distances(cells, cells))
    density = np.exp(-((distances / _BANDWIDTH) ** 2) / 2) @ shares
    isolation = np.where(density > density[:, None], distances, np.inf).min(axis=1)
    chosen = [int(density.argmax())]
    while len(chosen) < (count or _MOST_MODES):
        apart = distances[chosen].min(axis=0)
        peaks = (np.minimum(isolation, apart) > _PEAK_DISTANCE) & (density > _PEAK_DENSITY)
        unreached = apart > _REACH
        if not (count or peaks.any() or shares[unreached].sum() > _MOST_UNREACHED):
            break
        eligible = peaks if peaks.any() else unreached if unreached.any() else True
        chosen.append(int((eligible * density * apart**2).argmax()))
    centres = cells[chosen]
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
