"""Puts a model's parameters, certificate and scores into words, for the commands and the report."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from widemargin.app.workflow.kernel_text import kernel_text
from widemargin.app.workflow.metrics import METRICS, score_sentence
from widemargin.app.workflow.schema import Column
from widemargin.app.workflow.targets import ONE_CLASS
from widemargin.core.certificate import Certificate
from widemargin.kernels.records import KERNELS

SHOWN_PARAMETERS = (
    "kernel",
    "C",
    "nu",
    "alpha",
    "epsilon",
    "quantile",
    "loss",
    "penalty",
    "class_weight",
    "budget",
)
VERDICTS = {
    "optimal": "The fit reached the optimum, within its tolerance.",
    "precision_limit": "The fit is as near the optimum as rounding allows, but not within tol.",
    "stalled": "The fit is not at the optimum.",
    "max_iter": "The fit ran out of iterations before the optimum.",
    "max_time": "The fit ran out of time before the optimum.",
}


def certificate_sentence(certificate: Certificate) -> str:
    """Say how the fit ended, with its KKT violation and, if it is convex, its duality gap."""
    if certificate.status == "unknown":
        return "The model came from another library, which does not say how near the optimum it is."
    gap = f", and its relative duality gap is {abs(certificate.gap):.2g}"
    restricted = " That is among models of the rows in its budget." * certificate.restricted
    return (
        f"{VERDICTS[certificate.status]}{restricted} Its optimality conditions hold to "
        f"{certificate.kkt_violation:.2g}{gap if certificate.convex else ''}."
    )


def certificate_figures(certificate: Certificate) -> dict[str, Any]:
    """Those about a budget are there only for a model that has one."""
    figures = {**asdict(certificate), "gap": certificate.gap, "optimal": certificate.optimal}
    of_budget = () if certificate.restricted else ("restricted", "exact_dual")
    return {name: value for name, value in figures.items() if name not in of_budget}


def column_facts(columns: list[Column]) -> list[dict[str, Any]]:
    return [{**vars(column), "categories": [*column.categories]} for column in columns]


def shown_parameters(svm: Any, label_of: Mapping[Any, str], outputs: list[str]) -> dict[str, Any]:
    """The parameters that shape a fitted model.

    `label_of` has the label of each of its classes, and `outputs` the name of each column of y.
    """
    kernel = str(getattr(svm, "kernel", None))
    of_kernel = KERNELS[kernel].parameters if kernel in KERNELS else ()
    names = *SHOWN_PARAMETERS, *(name for name in of_kernel if name != "gamma")
    parameters = {name: value for name in names if (value := getattr(svm, name, None)) is not None}
    if isinstance(factors := parameters.get("class_weight"), dict):
        parameters["class_weight"] = {label_of.get(key, key): factors[key] for key in factors}
    elif isinstance(factors, list):
        by_label = zip(outputs, factors, strict=False)
        parameters["class_weight"] = {name: own for name, own in by_label if own is not None}
    if hasattr(svm, "kernel_"):
        parameters["kernel"] = kernel_text(svm.kernel_)
    if "gamma" in of_kernel:
        parameters["gamma"] = svm.gamma_
    may_be_read_from_text = hasattr(svm, "first_index_") or kernel == "precomputed"
    if svm.certificate_.status == "unknown" and may_be_read_from_text:
        # The model files of LIBSVM and LIBLINEAR do not store these.
        parameters = {k: v for k, v in parameters.items() if k not in ("C", "nu", "epsilon")}
    return parameters


class ScoreTable(NamedTuple):
    """Each row has a name and then figures. A float among them is shown with three decimals."""

    title: str
    header: list[str]
    rows: list[list[Any]]


def score_tables(figures: dict[str, Any]) -> list[ScoreTable]:
    """The tables of `Evaluation.as_dict()`, for the terminal and the report."""
    classes, title, tables = figures.get("classes", []), "By class", []
    if "scores" in figures:
        # Four digits, since the Hamming loss of many labels is small.
        rows = [
            [METRICS[row["metric"]].title, f"{row['score']:.4g}", f"{row['baseline']:.4g}"]
            for row in figures["scores"]
        ]
        tables.append(ScoreTable("Scores", ["metric", "score", "best constant"], rows))
        # The commonest labels come first, because the terminal shows only some.
        classes, title = sorted(classes, key=lambda row: -row["rows"]), "By label"
    if classes:
        tables.append(ScoreTable(title, [*classes[0]], [[*row.values()] for row in classes]))
    if "targets" in figures:
        errors = "mae", "rmse", "baseline_rmse"  # in units of any size
        rows = [
            [row["target"], row["r2"], *(f"{row[name]:.4g}" for name in errors)]
            for row in figures["targets"]
        ]
        header = ["target", "R²", "MAE", "RMSE", "RMSE of the mean"]
        if "interval" in figures:
            header += ["interval's coverage", "its width"]
            for row, own in zip(rows, figures["targets"], strict=True):
                row += [own["coverage"], f"{own['width']:.4g}"]
        tables.append(ScoreTable("By target", header, rows))
    return tables


def facts_of(table: Any) -> dict[str, Any]:
    """The result of `describe`, for a `TableModel`."""
    svm, label_of = table.machine, dict(zip(table.classes.tolist(), table.labels, strict=True))
    return {
        **({"alert": table.summary["alert"]} if "alert" in table.summary else {}),  # to come first
        "estimator": type(svm).__name__,
        "parameters": shown_parameters(svm, label_of, table.schema.output_names),
        "task": table.task,
        "target": table.schema.target,
        **({"targets": column_facts(table.schema.outputs)} if table.schema.outputs else {}),
        "labels": table.labels,
        "features": table.schema.width,
        "columns": column_facts(table.schema.columns),
        "support_vectors": len(svm.support_) if hasattr(svm, "support_") else None,
        "threshold": table.threshold,
        **({} if table.coverage is None else {"interval": table.coverage}),
        **({} if table.shifts is None else {"shifts": table.shifts.tolist()}),
        "certificate": certificate_figures(svm.certificate_),
        "verdict": certificate_sentence(svm.certificate_),
        **{name: value for name, value in table.summary.items() if name != "trivial"},
    }


def description_lines(facts: dict[str, Any]) -> list[str]:
    """Turn `describe`'s result into sentences: any alert and score, the certificate, the model."""
    shown = (
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}"
        for k, v in facts["parameters"].items()
    )
    model = f"The model is {facts['estimator']}({', '.join(shown)})"
    if facts["support_vectors"]:
        model += f", with {facts['support_vectors']:,} support vectors"
    if facts["threshold"] is not None:
        model += f" and the threshold {facts['threshold']:.4g}"
    if any(shifts := facts.get("shifts", ())):
        moved = f"boundary moved to f = {shifts[0]:.4g}" if len(shifts) == 1 else "boundaries moved"
        is_for_alarms = facts["task"] == ONE_CLASS
        model += f", and its {moved} for {'new rows' if is_for_alarms else 'balanced accuracy'}"
    if "interval" in facts:
        model += f". It also gives {100 * facts['interval']:g}% intervals"
    score = [str(facts["alert"])] if "alert" in facts else []
    score += [score_sentence(facts["evaluation"])] if "evaluation" in facts else []
    score += [str(facts["split"])] if "split" in facts else []
    return [*score, facts["verdict"], model + "."]
