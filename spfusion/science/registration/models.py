"""Keeping of a homography only the kinds of movement that the frames give evidence for.

Parameters are the first eight entries of the matrix less the identity, on a frame from -1 to 1.
"""

import numpy as np

_ALL = np.eye(8)
_SHIFT = _ALL[:, [2, 5]]
#: Shift, similarity, affine and perspective, as nested subspaces of the parameters.
_MODELS = _SHIFT, _ALL[:, [2, 5, 0, 3]] + _ALL[:, [2, 5, 4, 1]] * [0, 0, 1, -1], _ALL[:, :6], _ALL
#: A kind of movement must explain this many times the variance that chance does.
_OVER_CHANCE = 6.0
#: Detail is one-sided if it holds a shift this much less along one axis than along the other.
_ONE_SIDED = 0.4
#: A movement is guesswork if edges show less than this share of it, and this many pixels.
_LEAST_SHOWN, _LEAST_PIXELS = 0.03, 0.2


def keep_evident(
    wanted: np.ndarray, information: np.ndarray, scatter: np.ndarray, pixel: float
) -> np.ndarray:
    """Split `wanted` into each model's gain over the last, and fade out the doubtful gains.

    `information` and `scatter` are the curvature of the fit and the covariance of its slope.
    `pixel` is the size of a pixel on the unit frame.
    """
    fits = [m @ np.linalg.solve(m.T @ information @ m, m.T @ information @ wanted) for m in _MODELS]
    strengths, axes = np.linalg.eigh(_SHIFT.T @ information @ _SHIFT)
    axes = (_SHIFT @ axes).T
    gains = np.vstack([axes * (axes @ fits[0])[:, None], np.diff(fits, axis=0)])
    explained, expected = (
        ((gains @ m) * gains).sum(axis=1) + 1e-60 for m in (information, scatter)
    )
    by_chance = _OVER_CHANCE * expected / explained**2
    # A shift is in doubt only along a straight edge, where noise alone holds it.
    by_chance[:2] *= strengths < _ONE_SIDED * strengths.max()
    least = np.minimum(_LEAST_SHOWN * np.linalg.norm(gains, axis=1), _LEAST_PIXELS * pixel)
    unseen = least**2 * strengths.sum() / explained
    return (1 - np.maximum(by_chance, unseen).clip(max=1) ** 4) @ gains
