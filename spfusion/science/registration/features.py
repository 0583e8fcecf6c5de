"""The paper's way to match two frames: SIFT feature points and RANSAC."""

import cv2
import numpy as np

from spfusion.science.registration.geometry import Link, is_plausible, project
from spfusion.science.registration.pyramid import Pyramid, to_frame

#: SIFT needs about 250 bytes per pixel, so larger frames are matched at a coarser level.
_MOST_PIXELS = 6_000_000
_MOST_POINTS = 5000
_RATIO_TEST = 0.75
_INLIER_PIXELS = 3.0
#: Four points fit any homography, and chance adds a few more.
_FEWEST_INLIERS = 12


def match_features(reference: Pyramid, moving: Pyramid) -> Link | None:
    """Locate `moving` from `reference`, or give None if too few feature points agree."""
    (here, described), (there, candidates) = _find_points(reference), _find_points(moving)
    if min(len(here), len(there)) < _FEWEST_INLIERS:
        return None
    nearest = cv2.BFMatcher().knnMatch(described, candidates, k=2)
    # Keyed by the target, since many matches to one point would all fit a collapsed matrix.
    pairs = {
        tuple(there[best.trainIdx]): here[best.queryIdx]
        for best, second in nearest
        if best.distance < _RATIO_TEST * second.distance
    }
    if len(pairs) < _FEWEST_INLIERS:
        return None
    sources, targets = np.array(list(pairs.values())), np.array(list(pairs))
    matrix, inliers = cv2.findHomography(sources, targets, cv2.RANSAC, _INLIER_PIXELS)
    if matrix is None or inliers.sum() < _FEWEST_INLIERS:
        return None
    return Link(matrix, in_place=False) if is_plausible(matrix, reference.box.corners()) else None


def _find_points(frame: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    level = frame.level_within(_MOST_PIXELS)
    image = frame.levels[level]
    valid = np.isfinite(image)
    low, high = np.percentile(image[valid], [0.5, 99.5])
    picture = np.interp(np.where(valid, image, low), [low, high], [0, 255]).astype(np.uint8)
    sift = cv2.SIFT.create(_MOST_POINTS, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(picture, valid.view(np.uint8))
    return project(to_frame(level), np.reshape([p.pt for p in points], (-1, 2))), descriptors
