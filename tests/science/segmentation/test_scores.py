import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, f1_score, jaccard_score

from spfusion.science.segmentation.scores import best_codes, class_scores, confusion, mean_iou


@given(st.integers(0, 1000))
def test_scores_agree_with_scikit_learn(seed):
    codes = [1, 7, 255]
    labels, classes = np.random.default_rng(seed).choice(np.uint8([0, *codes]), (2, 20, 20))
    pair = [image[(labels > 0) & (classes > 0)] for image in (labels, classes)]
    matrix = confusion(labels, classes)
    scores = class_scores(matrix).values()
    np.testing.assert_array_equal(matrix[np.ix_(codes, codes)], confusion_matrix(*pair))
    assert [score.iou for score in scores] == pytest.approx(jaccard_score(*pair, average=None))
    assert [score.f1 for score in scores] == pytest.approx(f1_score(*pair, average=None))
    expected = jaccard_score(*pair, labels=[1, 7], average="macro")
    assert mean_iou(matrix, without=255) == pytest.approx(expected)


def test_the_mean_counts_a_missed_class_but_not_one_that_is_only_mapped():
    matrix = confusion(np.array([1, 1, 2]), np.array([1, 1, 3]))
    assert mean_iou(matrix) == 0.5
    assert class_scores(matrix)[3].iou == 0
    assert np.isnan(mean_iou(0 * matrix))


def test_clusters_pair_with_labels_one_to_one():
    matrix = confusion(np.array([1, 1, 1, 2, 2]), np.array([5, 5, 6, 7, 7]))
    assert best_codes(matrix, [5, 6, 7], [1, 2, 3]) == {5: 1, 7: 2}
