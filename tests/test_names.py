"""One name means one thing in the whole package."""

import ast
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import widemargin


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in Path(widemargin.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


PUBLIC_CLASSES = [
    each
    for each in map(partial(getattr, widemargin), widemargin.__all__)
    if hasattr(each, "fit") and each is not widemargin.SearchCV
]


@pytest.mark.parametrize("cls", PUBLIC_CLASSES, ids=lambda cls: cls.__name__)
def test_a_wrong_argument_is_blamed_on_the_public_class(cls):
    model = cls.__new__(cls)
    vars(model)["probability"] = True
    for name in ("__init__", "fit", "predict", "predict_proba", "decision_function", "score"):
        if getattr(getattr(model, name, None), "__module__", "").startswith("widemargin"):
            with pytest.raises(TypeError, match=rf"^{cls.__name__}\.{name}\(\) got an unexpected"):
                getattr(model, name)(unknown=1)
