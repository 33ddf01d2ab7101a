"""One name means one thing in the whole package."""

import ast
from collections import Counter
from pathlib import Path

import widemargin


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in Path(widemargin.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
