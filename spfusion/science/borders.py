"""The thin border of zeros that aligning a frame leaves behind."""

import numpy as np

_WIDEST_BORDER = 64
#: Shadow fades into black through lower counts than this, and a border does not.
_LEAST_JUMP = 8


def border_width(shape: tuple[int, int]) -> int:
    """Give the widest run of zeros that is taken for a border, and not for a dark subject."""
    return min(_WIDEST_BORDER, min(shape) // 8)


def zero_border(
    block: np.ndarray, width: int, step: float, *, top: bool = True, bottom: bool = True
) -> np.ndarray:
    """Flag the zeros that run in from an edge of (layer, y, x) and end at once in light.

    `step` is one count. A block at the frame's `top` or `bottom` needs twice `width` rows.

    >>> frame = np.pad(np.full((1, 14, 15), 90), ((0, 0), (2, 0), (1, 0)))
    >>> (zero_border(frame, 2, 1) == (frame[0] == 0)).all()
    np.True_
    """
    border, floor = np.zeros(block.shape[1:], bool), _LEAST_JUMP * step
    if width == 0:
        return border
    for flip in (slice(None), slice(None, None, -1)):
        border[:, flip][:, :width] |= _abrupt_runs(block[..., flip], width, floor)
    for flip, is_edge in ((slice(None), top), (slice(None, None, -1), bottom)):
        if is_edge:
            _flag_end(block[:, flip], border[flip], width, floor)
    return border


def _flag_end(block: np.ndarray, border: np.ndarray, width: int, floor: float) -> None:
    columns = block.swapaxes(1, 2)
    border[:width] |= _abrupt_runs(columns, width, floor).T
    # Where two borders meet, the zeros run on too far in both directions.
    for flip in (slice(None), slice(None, None, -1)):
        if border[:width, flip][:, width : 2 * width].any() and border[width, flip][0]:
            across, down = _runs(block[:, :width, flip], width), _runs(columns[:, flip], width)
            border[:width, flip][:, :width] |= across & down[:width].T


def _runs(lines: np.ndarray, width: int) -> np.ndarray:
    return np.logical_and.accumulate((lines[..., :width] == 0).all(axis=0), axis=-1)


def _abrupt_runs(lines: np.ndarray, width: int, floor: float) -> np.ndarray:
    runs = _runs(lines, width + 1)
    length = runs.sum(axis=-1)
    # The first pixel after the zeros may be blended with them.
    inside = lines[:, np.arange(len(runs)), length + 1].max(axis=0)
    return runs[:, :width] & ((length <= width) & (inside >= floor))[:, None]
