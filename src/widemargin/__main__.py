"""The commands. Each imports its own libraries, which a serving image may not have."""

from importlib import import_module

from widemargin.app.cli.endings import ending_cleanly


def _run(module_name: str) -> None:
    with ending_cleanly():
        module = import_module(f"widemargin.app.{module_name}")
    module.main()


def main() -> None:
    _run("cli.app")


def svm_train() -> None:
    _run("libsvm_commands.train")


def svm_predict() -> None:
    _run("libsvm_commands.predict")


def svm_scale() -> None:
    _run("libsvm_commands.scale")


if __name__ == "__main__":
    main()
