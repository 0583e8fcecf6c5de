"""The metrics that follow from the joint histogram of two 8-bit images.

A joint histogram is ``counts[source level, fused level]``. Entropies are in bits, and
divergences in nats.
"""

import math

import numpy as np

from spfusion.science.jit import kernel

LEVELS = 256
#: The probability of a level that the fused image lacks, which keeps KL finite.
EMPTY_BIN = 1e-10


@kernel
def joint_histogram(source: np.ndarray, fused: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Count the pairs of levels at the `valid` pixels."""
    counts = np.zeros((LEVELS, LEVELS), np.uint32)
    for y in range(valid.shape[0]):
        for x in range(valid.shape[1]):
            counts[source[y, x], fused[y, x]] += valid[y, x]
    return counts


def entropy(counts: np.ndarray) -> float:
    """Give the Shannon entropy of a histogram of any shape.

    >>> entropy(np.array([5, 5, 0, 10]))
    1.5
    """
    shares = counts[counts > 0] / counts.sum()
    return float(np.sum(shares * np.log2(1 / shares)))


def conditional_entropy(joint: np.ndarray) -> float:
    """Give H(source | fused): what the fused image leaves unknown of the source."""
    return max(entropy(joint) - entropy(joint.sum(axis=0)), 0.0)


def mutual_information(joint: np.ndarray) -> float:
    """Give H(source) - H(source | fused)."""
    return max(entropy(joint.sum(axis=1)) - conditional_entropy(joint), 0.0)


def information_kept(joint: np.ndarray) -> float:
    """Give Table 3's percentage, 1 - H(source | fused) / H(source); NaN for a constant source."""
    whole = entropy(joint.sum(axis=1))
    return 100 * mutual_information(joint) / whole if whole else math.nan


def psnr(joint: np.ndarray) -> float:
    """Give the peak signal-to-noise ratio in dB, which is infinite for equal images."""
    levels = np.arange(LEVELS)
    error = np.sum(joint * np.subtract.outer(levels, levels) ** 2) / joint.sum()
    return 10 * math.log10((LEVELS - 1) ** 2 / error) if error else math.inf


def kl_divergence(joint: np.ndarray) -> float:
    """Give KL(source || fused)."""
    source, fused = _marginals(joint)
    return _relative_entropy(source, np.where(fused > 0, fused, EMPTY_BIN))


def js_divergence(joint: np.ndarray) -> float:
    """Give the Jensen-Shannon divergence, which is at most ln 2."""
    source, fused = _marginals(joint)
    middle = (source + fused) / 2
    return (_relative_entropy(source, middle) + _relative_entropy(fused, middle)) / 2


def _marginals(joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return joint.sum(axis=1) / joint.sum(), joint.sum(axis=0) / joint.sum()


def _relative_entropy(p: np.ndarray, q: np.ndarray) -> float:
    present = p > 0
    return max(float(np.sum(p[present] * np.log(p[present] / q[present]))), 0.0)
