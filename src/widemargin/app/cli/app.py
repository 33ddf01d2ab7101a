"""The entry point `main`, and the commands but `train` and `run`, which have their own files.

`--help` and `--version` must not wait for scikit-learn. So commands reach the library through the
lazy names of `widemargin`, or import what they need when they run.
"""

from typing import Annotated

import typer

import widemargin
from widemargin.app.cli.endings import ending_cleanly
from widemargin.app.cli.options import (
    AsJson,
    Commands,
    Data,
    Device,
    MetricName,
    ModelFile,
    Raw,
    option,
    with_read_options,
)
from widemargin.app.cli.printing import (
    print_json,
    print_lines,
    print_model,
    print_score_tables,
    print_table,
)
from widemargin.app.cli.running import PASSING_ARGUMENTS_ON, ScriptToRun, run
from widemargin.app.cli.training import EXIT_NOT_OPTIMAL, train
from widemargin.app.io.options import ReadOptions
from widemargin.core.atomic import check_outputs
from widemargin.core.progress import spinner
from widemargin.core.text import listed

app = typer.Typer(
    cls=Commands,
    help="Fast support vector machines. Try: widemargin train example:digits",
    epilog="Exit codes: 0 done, 1 a bad file or value, 2 a bad command, 3 not at the optimum.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train)
app.command(context_settings=PASSING_ARGUMENTS_ON)(run)


def _print_version(asked: bool) -> None:
    if asked:
        print_lines([f"widemargin {widemargin.__version__}"])
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
@with_read_options
def predict(
    model: ModelFile,
    data: Data,
    *,
    output: Annotated[
        str, option("The file to write. Default: standard output.", "--output", "-o")
    ] = "-",
    keep: Annotated[list[str] | None, option("Copy this column through. Repeatable.")] = None,
    scores: Annotated[
        bool,
        option("Add the decision value, for two classes or one, or for each label.", "--scores"),
    ] = False,
    explain: Annotated[
        bool, option("Add the three columns that move each prediction most.", "--explain")
    ] = False,
    background: Annotated[
        str | None,
        option("Ordinary rows for --explain to compare with. Default: training rows."),
    ] = None,
    raw: Raw = False,
    as_json: AsJson = False,
    device: Device = None,
    options: ReadOptions,
) -> None:
    """Write a prediction for each row. Columns are matched by name.

    widemargin predict penguins.model new.csv --keep id -o predictions.csv

    widemargin predict penguins.model new.csv --explain
    """
    check_outputs([output], [model, data, background])
    if as_json and output == "-":
        raise ValueError("--json takes standard output, so the predictions need -o FILE.")
    loaded = _load_for(device, model)
    with spinner("Predicting", shown=output != "-"):
        notes = widemargin.predict_file(
            loaded, data, output, keep=keep or (), scores=scores, explain=explain,
            background=background, raw=raw, options=options,
        )  # fmt: skip
    _print_notes(notes, output, as_json)


@app.command()
@with_read_options
def evaluate(
    model: ModelFile,
    data: Data,
    *,
    metric: MetricName = None,
    as_json: AsJson = False,
    device: Device = None,
    options: ReadOptions,
) -> None:
    """Score a model on a file that has the target.

    widemargin evaluate penguins.model test.csv --metric balanced-accuracy
    """
    with spinner("Predicting"):
        result = widemargin.evaluate(_load_for(device, model), data, metric=metric, options=options)
    if as_json:
        print_json({**result.as_dict(), "notes": result.notes})
    else:
        print_lines([*result.notes, "", str(result)])
        print_score_tables(result.as_dict())


@app.command()
def inspect(model: ModelFile, as_json: AsJson = False) -> None:
    """Show what a model is, what it reads and how it scored.

    widemargin inspect penguins.model
    """
    facts = widemargin.describe(widemargin.load(model))
    if as_json:
        print_json(facts)
        return
    labels = [f"Labels: {listed(facts['labels'])}."] if facts["labels"] else []
    if "targets" in facts:
        labels = [f"Outputs: {listed(each['name'] for each in facts['targets'])}."]
    print_lines([*facts.get("notes", [f"Features: {facts['features']:,}.", *labels]), ""])
    print_model(facts)
    columns = [[c["name"], c["kind"], len(c["categories"]) or ""] for c in facts["columns"]]
    print_table(["column", "kind", "categories"], columns, max_rows=40)


@app.command()
@with_read_options
def verify(model: ModelFile, data: Data, *, as_json: AsJson = False, options: ReadOptions) -> None:
    """Recompute a model's proof of optimality from its training file, without the solver.

    widemargin verify penguins.model penguins.csv
    """
    from widemargin.app.workflow.description import certificate_figures, certificate_sentence

    with spinner("Verifying"):
        proof = widemargin.verify_file(widemargin.load(model), data, options=options)
    if as_json:
        print_json(certificate_figures(proof))
    else:
        print_lines([certificate_sentence(proof), *str(proof).splitlines()])
    if not proof.optimal:
        raise typer.Exit(EXIT_NOT_OPTIMAL)


@app.command()
@with_read_options
def convert(
    source: Annotated[str, typer.Argument(help="A data file or a model file.")],
    output: Annotated[str, typer.Argument(help="The file to write.")],
    *,
    to: Annotated[
        str | None, option("For data: csv, tsv or libsvm. For a model: widemargin, libsvm or onnx.")
    ] = None,
    target: Annotated[
        list[str] | None,
        option("The column of labels, for LIBSVM text. Repeatable. Default: the last."),
    ] = None,
    raw: Raw = False,
    as_json: AsJson = False,
    options: ReadOptions,
) -> None:
    """Write a data file or a model in another format.

    widemargin convert table.xlsx rows.libsvm --target species

    widemargin convert heart.model heart.libsvm --to libsvm

    widemargin convert titanic.model titanic.onnx
    """
    from widemargin.saving.files import default_format, is_model_file

    check_outputs([output], [source])
    if is_model_file(source):
        model = widemargin.load(source)
        to = to or default_format(source, output)
        widemargin.save(model, output, format=to)
        notes = [f"Wrote {output} in the {to} format."]
    else:
        notes = widemargin.convert_data(
            source, output, to=to, target=target, raw=raw, options=options
        )
    _print_notes(notes, output, as_json and output != "-")


@app.command()
def info(as_json: AsJson = False) -> None:
    """Print what a bug report needs: versions, instruction set, threads and machine code.

    widemargin info
    """
    from widemargin.installation import installation_facts

    if as_json:
        print_json(installation_facts())
    else:
        widemargin.show_versions()


def _load_for(device: str | None, path: str) -> "widemargin.TableModel":
    model = widemargin.TableModel.around(widemargin.load(path))
    if device and (device != "cpu" or hasattr(model.machine, "device")):
        model.machine.set_params(device=device)
    return model


def _print_notes(notes: list[str], output: str, as_json: bool) -> None:
    if as_json:
        print_json({"output": output, "notes": notes})
    else:
        print_lines(notes, to_stderr=True)


def main(arguments: list[str] | None = None) -> None:
    """Run a command."""
    script = None
    try:
        with ending_cleanly():
            app(arguments, prog_name="widemargin")
    except ScriptToRun as request:
        script = request
    if script:  # outside the handler, which would show in the script's own tracebacks
        script.run()
