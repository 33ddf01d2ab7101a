"""The `train` command: its flags, and the estimator that they describe."""

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

import typer

import widemargin
from widemargin.app.cli.options import (
    AsJson,
    Data,
    Device,
    MetricName,
    option,
    with_read_options,
)
from widemargin.app.cli.printing import print_json, print_lines, print_model
from widemargin.app.io.options import ReadOptions
from widemargin.core.atomic import check_outputs
from widemargin.core.text import quoted

EXIT_NOT_OPTIMAL = 3
# Each choice of --model: its estimator's name.
MODELS = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "linear-svc": "LinearSVC",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "linear-svr": "LinearSVR",
    "kernel-regressor": "KernelRegressor",
    "basis-regressor": "BasisRegressor",
    "one-class": "OneClassSVM",
    "svdd": "SVDD",
}
# Spelt out, because importing the kernels would double the time that --help takes.
KERNEL_NAMES = "linear, poly, rbf, laplacian, sigmoid, cosine, tanimoto, chi2, intersection"
LABEL_AND_FACTOR = re.compile(r"(.+?)[=:] *(\d*\.?\d+(?:[eE][-+]?\d+)?) *(?:,|$)")
# Headings in --help.
COLUMNS_PANEL, MODEL_PANEL, RUNNING_PANEL = "Columns", "Model", "Running"
ROWS_PANEL = "Splitting and weighting rows"


@with_read_options
def train(
    data: Data,
    *,
    target: Annotated[
        list[str] | None,
        option("The column to predict, by name or number. Repeatable. Default: the last."),
    ] = None,
    output: Annotated[str | None, option("Save the model here.", "--output", "-o")] = None,
    report: Annotated[str | None, option("Write an HTML report here.")] = None,
    tune: Annotated[
        bool,
        option(
            "Search C, gamma, epsilon, class weights and a linear model, unless given.", "--tune"
        ),
    ] = False,
    metric: MetricName = None,
    test: Annotated[
        str | None, option("Score on this file, and not on held-out rows.", panel=ROWS_PANEL)
    ] = None,
    folds: Annotated[
        int | None, option("Folds for the score. Default: 5. With 0, only fit.", panel=ROWS_PANEL)
    ] = None,
    group: Annotated[
        str | None,
        option(
            "A column such as the patient, whose rows must stay on one side of every split.",
            panel=ROWS_PANEL,
            metavar="COLUMN",
        ),
    ] = None,
    time: Annotated[
        str | None,
        option(
            "A column of dates or numbers. Always test on later rows than were trained on.",
            panel=ROWS_PANEL,
            metavar="COLUMN",
        ),
    ] = None,
    independent_rows: Annotated[
        bool,
        option(
            "Look for no group or time that the splits should follow.",
            "--independent-rows",
            panel=ROWS_PANEL,
        ),
    ] = False,
    weight: Annotated[
        str | None,
        option(
            "A column of weights, for the fit and the score.", panel=ROWS_PANEL, metavar="COLUMN"
        ),
    ] = None,
    copies: Annotated[
        str,
        option(
            "Whether equal rows stay on one side of every split: auto, together or apart.",
            panel=ROWS_PANEL,
        ),
    ] = "auto",
    seed: Annotated[
        int, option("For the splits. Default: 0.", panel=ROWS_PANEL, min=0, max=2**32 - 1)
    ] = 0,
    as_json: AsJson = False,
    task: Annotated[
        str | None,
        option("classification, multi-label, regression or one-class.", panel=COLUMNS_PANEL),
    ] = None,
    drop: Annotated[
        list[str] | None, option("Leave this column out. Repeatable.", panel=COLUMNS_PANEL)
    ] = None,
    use: Annotated[
        list[str] | None,
        option("Keep as a feature an identifier, or the group or time.", panel=COLUMNS_PANEL),
    ] = None,
    categorical: Annotated[
        list[str] | None, option("Read this column as categories.", panel=COLUMNS_PANEL)
    ] = None,
    text: Annotated[
        list[str] | None,
        option("Learn from the words in this column. Repeatable.", panel=COLUMNS_PANEL),
    ] = None,
    positive: Annotated[
        str | None, option("Of two labels, the one to find.", panel=COLUMNS_PANEL)
    ] = None,
    scale: Annotated[
        str, option("standard (the default), range or none.", panel=COLUMNS_PANEL)
    ] = "standard",
    model: Annotated[str | None, option(", ".join(MODELS) + ".", panel=MODEL_PANEL)] = None,
    kernel: Annotated[
        str | None,
        option(
            f"{KERNEL_NAMES} or precomputed. Default: rbf. Or a sum or product on named columns, "
            'such as "tanimoto(bit_*) + 0.5*rbf(mass, charge)".',
            panel=MODEL_PANEL,
        ),
    ] = None,
    C: Annotated[
        float | None,
        option(
            "The penalty on margin errors; inf for a hard margin.",
            "-C",
            "--C",
            "-c",
            panel=MODEL_PANEL,
        ),
    ] = None,
    gamma: Annotated[str | None, option("A number, scale or auto.", panel=MODEL_PANEL)] = None,
    nu: Annotated[
        float | None, option("For nu-svc, nu-svr, one-class and svdd.", panel=MODEL_PANEL)
    ] = None,
    epsilon: Annotated[
        float | None,
        option("The half-width of SVR's tube, in units of the scaled target.", panel=MODEL_PANEL),
    ] = None,
    degree: Annotated[
        int | None, option("For poly, and for basis-regressor.", panel=MODEL_PANEL)
    ] = None,
    coef0: Annotated[float | None, option("For poly and sigmoid.", panel=MODEL_PANEL)] = None,
    alpha: Annotated[
        float | None,
        option("The ridge penalty of the two least-squares models.", panel=MODEL_PANEL),
    ] = None,
    loss: Annotated[
        str | None, option("For the linear models, such as hinge.", panel=MODEL_PANEL)
    ] = None,
    penalty: Annotated[str | None, option("l2 or l1, for linear-svc.", panel=MODEL_PANEL)] = None,
    class_weight: Annotated[
        list[str] | None,
        option(
            "LABEL=FACTOR, such as spam=5, repeatable; balanced; or none. Default: balanced where "
            "a class is rare.",
            panel=MODEL_PANEL,
        ),
    ] = None,
    probability: Annotated[
        bool, option("Calibrate probabilities.", "--probability", panel=MODEL_PANEL)
    ] = False,
    threshold: Annotated[
        str | None,
        option(
            "The least probability or decision value of the positive class, or auto.",
            panel=MODEL_PANEL,
        ),
    ] = None,
    interval: Annotated[
        float | None,
        option(
            "For a regression, also predict bounds that cover this share of rows, such as 0.9.",
            panel=MODEL_PANEL,
        ),
    ] = None,
    budget: Annotated[
        int | None,
        option(
            "The most support vectors: faster on many noisy rows, and not exact.", panel=MODEL_PANEL
        ),
    ] = None,
    tol: Annotated[float | None, option("The tolerance of each fit.", panel=RUNNING_PANEL)] = None,
    max_time: Annotated[float | None, option("Seconds for each fit.", panel=RUNNING_PANEL)] = None,
    cache_size: Annotated[
        float | None, option("MB for the kernel cache.", panel=RUNNING_PANEL)
    ] = None,
    jobs: Annotated[
        int | None, option("Threads. Default: every core.", panel=RUNNING_PANEL)
    ] = None,
    device: Device = None,
    scheduler: Annotated[
        str | None, option("Run on the Dask cluster at this address.", panel=RUNNING_PANEL)
    ] = None,
    options: ReadOptions,
) -> None:
    """Read a file, prepare its columns, fit a model, and score it on rows that it has not seen.

    widemargin train example:digits

    widemargin train penguins.csv --target species --tune -o penguins.model --report report.html

    widemargin train visits.csv --target diagnosis --group patient

    widemargin train sales.csv --target units --time date --interval 0.9

    widemargin train houses.csv --target heating --target cooling

    widemargin train reviews.csv --target rating --text review

    widemargin train normal.csv --task one-class -o alarms.model
    """
    from widemargin.app.workflow.kernel_text import parse_kernel
    from widemargin.app.workflow.targets import task_of

    check_outputs([output, report], [data, test])
    if "-" in (output, report):
        raise ValueError("A model and a report go to files. Give their names.")
    if model is not None and model not in MODELS:
        raise ValueError(f"--model must be one of {', '.join(MODELS)}.")
    task = task or (task_of(getattr(widemargin, MODELS[model])()) if model else None)
    factors = _class_weight(class_weight) if class_weight else None
    dataset = widemargin.read_dataset(
        data, target, task=task, drop=drop or (), use=use or (), categorical=categorical or (),
        text=text or (), group=group, time=time, independent_rows=independent_rows, weight=weight,
        positive=positive, options=options,
    )  # fmt: skip
    given = _without_none(
        kernel=kernel and parse_kernel(kernel, dataset.schema), C=C, gamma=_number_or_word(gamma),
        nu=nu, epsilon=epsilon, degree=degree, coef0=coef0, alpha=alpha, loss=loss, penalty=penalty,
        probability=probability or None, tol=tol, max_time=max_time, cache_size=cache_size,
        n_jobs=jobs, device=device, budget=budget,
    )  # fmt: skip
    print_lines([] if as_json else dataset.notes)
    with _cluster(scheduler):
        result = widemargin.train(
            dataset,
            _build_estimator(model, dataset, given),
            tune=tune,
            fixed=given,
            metric=metric,
            threshold=_number_or_word(threshold),
            interval=interval,
            scale=scale,
            class_weight=factors,
            copies=copies,
            folds=folds,
            test=test,
            options=options,
            seed=seed,
            verbose=sys.stderr.isatty(),
        )
    if device:  # so that the saved model also loads without a GPU
        result.model.machine.set_params(device=None)
    if output:
        widemargin.save(result.model, output)
    if report:
        widemargin.write_report(result, report)
    _print_result(result, as_json, [name for name in (output, report) if name])


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    """Return a Dask client for the address, which training finds as the current one."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler needs Dask. Install it with: pip install 'widemargin[dask]'"
        ) from None
    client: AbstractContextManager[Any] = Client(address)
    return client


def _print_result(result: "widemargin.Training", as_json: bool, written: list[str]) -> None:
    facts = widemargin.describe(result.model)
    if as_json:
        print_json(facts)
    else:
        print_lines([*result.notes[len(result.data.notes) :], ""])
        print_model(facts)
        saved = f"Wrote {' and '.join(written)}." if written else "Pass -o FILE to save the model."
        print_lines(["", saved])
    if not facts["certificate"]["optimal"]:
        raise typer.Exit(EXIT_NOT_OPTIMAL)


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _number_or_word(text: str | None) -> float | str | None:
    try:
        return float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return text


def _class_weight(flags: list[str]) -> dict[str, float] | str:
    """Each flag has LABEL=FACTOR, or several with commas between. A label may hold = or a comma."""
    if flags in (["balanced"], ["none"]):
        return flags[0]
    factors: dict[str, float] = {}
    for flag in flags:
        pairs = list(LABEL_AND_FACTOR.finditer(flag))
        if not pairs or "".join(pair[0] for pair in pairs) != flag:
            raise ValueError(
                f"--class-weight takes balanced, none, or a label and a factor such as spam=5, and "
                f"not {quoted(flag)}."
            )
        for label, factor in ((pair[1].strip(), float(pair[2])) for pair in pairs):
            if factors.setdefault(label, factor) != factor:
                raise ValueError(f"--class-weight has two factors for {quoted(label)}. Give one.")
    return factors


def _build_estimator(model: str | None, data: "widemargin.Dataset", given: dict[str, Any]) -> Any:
    """Build the estimator for --model with the parameters `given`, and check them.

    Without --model it returns only the parameters, which leaves `train` free to choose the model.
    """
    from widemargin.app.workflow.defaults import DEFAULT_ONE_CLASS_NU, default_estimator

    if model is None or model == "one-class":
        estimator = default_estimator(data, given)
    else:
        estimator = getattr(widemargin, MODELS[model])()
    if model == "svdd":
        estimator.set_params(nu=DEFAULT_ONE_CLASS_NU)
    if not isinstance(given.get("kernel", ""), str):
        own = {name: given.pop(name) for name in ("degree", "gamma", "coef0") if name in given}
        given["kernel"] = given["kernel"]._mapped(lambda part: part.set_params(**own))
    if model == "basis-regressor":
        basis = {name: given.pop(name) for name in ("degree", "gamma", "coef0") if name in given}
        given["basis"] = widemargin.PolynomialBasis(**basis)
    if unknown := [name for name in given if name not in estimator.get_params()]:
        flag = unknown[0].replace("_", "-")
        raise ValueError(
            f"{type(estimator).__name__} has no --{flag}. Leave it out, or change --model."
        )
    estimator.set_params(**given)._validate_params()
    return given if model is None else estimator
