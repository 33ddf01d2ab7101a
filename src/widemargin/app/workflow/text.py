"""Free text: recognising it, its tf-idf features, and the words that a model leans on."""

import re
from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer

from widemargin.core.arrays import Array, Floats
from widemargin.core.errors import DataError
from widemargin.diagnostics.functions import dense
from widemargin.diagnostics.models import pair_coefficients

# Scripts in which a run of letters is no word: those of India, whose vowel signs are not letters,
# and those of South-East and East Asia, which leave out spaces or join particles on.
UNSPACED_LETTER = re.compile(
    "[\u0900-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uff66-\uff9f]"
)
# Text is cut into runs of characters if this share of it is in those scripts.
UNSPACED_SHARE = 0.2
# A cell of prose has at least this many words. Two letters of those scripts count as one.
FEWEST_WORDS = 3
SAMPLED_TEXTS = 500
WORDS_PER_CLASS = 10


def is_prose(texts: Collection[str]) -> bool:
    """Whether most of these distinct texts are phrases, and not names or codes."""
    sample = list(islice(texts, SAMPLED_TEXTS))
    lengths = [len(text.split()) + len(UNSPACED_LETTER.findall(text)) // 2 for text in sample]
    return 2 * sum(length >= FEWEST_WORDS for length in lengths) > len(sample)


def new_vectoriser(texts: Array) -> TfidfVectorizer:
    """An unfitted one that suits the texts' language."""
    sample = "".join(text[:200] for text in texts[:: len(texts) // SAMPLED_TEXTS + 1])
    if len(UNSPACED_LETTER.findall(sample)) > UNSPACED_SHARE * len(sample):
        return TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(1, 3))
    return TfidfVectorizer(sublinear_tf=True)


def fitted_features(vectoriser: TfidfVectorizer, texts: Array) -> Any:
    try:
        return vectoriser.fit_transform(texts)
    except ValueError:
        raise DataError(
            "A --text column has no word of two or more letters in the training rows. Use "
            "--categorical for it, or --drop it."
        ) from None


def telling_words(svm: Any, words: Array, labels: list[str]) -> dict[str, list[str]]:
    """For each label, the words with the most weight for it. `words` names the SVM's last features.

    A regression has the labels "higher" and "lower". For a kernel that is not linear, the weights
    are still sum(a x), which is then only a guide.
    """
    names = [labels[code] for code in svm.classes_] if labels else ["lower", "higher"]
    return _heaviest_words(names, _weights_by_class(svm), words)


def telling_words_of_outputs(svm: Any, words: Array, names: list[str]) -> dict[str, list[str]]:
    """The same for each of several labels, or for each direction of several targets."""
    is_kernel = hasattr(svm, "support_")
    weights = dense(svm.dual_coef_) @ svm.support_vectors_ if is_kernel else dense(svm.coef_)
    if not is_classifier(svm):
        names = [f"{direction} {name}" for name in names for direction in ("lower", "higher")]
        weights = np.hstack([-weights, weights]).reshape(len(names), -1)
    return _heaviest_words(names, weights, words)


def _heaviest_words(names: list[str], weights: Floats, words: Array) -> dict[str, list[str]]:
    weights = weights[:, -len(words) :]
    best = np.argsort(-weights, kind="stable")[:, :WORDS_PER_CLASS]
    return {
        name: list(dict.fromkeys(filter(None, (words[k].strip() for k in order if own[k] > 0))))
        for name, own, order in zip(names, weights, best, strict=True)
    }


def _weights_by_class(svm: Any) -> Floats:
    """Of shape (n_classes, n_features). One function speaks for its second class."""
    if not hasattr(svm, "support_"):
        coef = np.atleast_2d(dense(svm.coef_))
        return np.vstack([-coef, coef]) if len(coef) == 1 else coef
    weights = np.zeros((max(len(svm.n_support_), 2), svm.n_features_in_))
    for positive, negative, positions, a in pair_coefficients(svm):
        w = a @ svm.support_vectors_[positions]
        weights[positive] += w
        weights[negative] -= w
    return weights
