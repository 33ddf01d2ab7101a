"""No command drops one of two values for a flag."""

import pytest
from typer.main import get_command

from tests.tables import run
from widemargin.app.cli.app import app

SINGLE_VALUED = [
    (name, flag.opts)
    for name, command in get_command(app).commands.items()
    for flag in command.params
    if flag.param_type_name == "option" and not (flag.multiple or flag.is_flag)
]


def test_each_flag_of_one_value_is_refused_the_second_time():
    assert ("train", ["--output", "-o"]) in SINGLE_VALUED
    for command, names in SINGLE_VALUED:
        code, _, err = run(command, "a", f"{names[0]}=1", names[-1], "2")
        assert (code, "given 2 times" in err) == (2, True), (command, names)


def test_a_flag_and_its_opposite_are_refused():
    assert "given 2 times" in run("predict", "a", "b", "--header", "--no-header").err


def test_lists_and_switches_may_repeat():
    drops = "--drop", "age", "--drop", "sex"
    code, out, _ = run("train", "example:diabetes", *drops, "--folds", "0", "--json", "--json")
    assert code == 0
    assert '"features": 8' in out


def test_a_scripts_own_flags_may_repeat(tmp_path):
    from widemargin.app.cli.running import ScriptToRun

    (tmp_path / "s.py").touch()
    with pytest.raises(ScriptToRun) as request:
        app(["run", str(tmp_path / "s.py"), "-o", "1", "-o", "2"])
    assert request.value.arguments == ["-o", "1", "-o", "2"]
