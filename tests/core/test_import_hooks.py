import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader

import pytest

from widemargin.core.import_hooks import when_imported


def test_an_action_waits_for_its_module_and_runs_once(tmp_path, monkeypatch):
    (tmp_path / "awaited.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    when_imported("awaited", lambda module: seen.append(module.VALUE))
    assert not seen
    assert type(import_module("awaited").__loader__) is SourceFileLoader
    when_imported("awaited", lambda module: seen.append(-module.VALUE))
    del sys.modules["awaited"]
    import_module("awaited")
    del sys.modules["awaited"]
    assert seen == [7, -7]


def test_a_module_that_does_not_exist_is_still_missing():
    when_imported("not_installed_anywhere", pytest.fail)
    with pytest.raises(ModuleNotFoundError):
        import_module("not_installed_anywhere")
