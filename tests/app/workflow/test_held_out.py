"""Whatever is learnt from values is learnt inside each fold."""

import numpy as np

import widemargin as wm
from widemargin.app.workflow.encoder import MAX_CATEGORIES, Encoder


def test_distinct_strings_with_sorted_labels_score_as_chance():
    frame = {"name": [f"n{k:03}x" for k in range(200)], "kind": np.arange(200) // 100}
    assert 0.35 < wm.train(wm.read_dataset(frame)).evaluation.score < 0.65


def test_only_the_training_rows_commonest_categories_get_a_feature():
    codes = np.r_[np.arange(300), np.arange(150, 150 + MAX_CATEGORIES), np.nan][:, None]
    encoder = Encoder([400]).fit(codes)
    features = encoder.transform(np.array([[0.0], [150], [399], [-1]]))
    assert features.shape == (4, MAX_CATEGORIES + 1)
    assert features.sum(axis=1).tolist() == [0, 1, 0, 0]
