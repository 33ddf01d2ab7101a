"""Describes a model as a dict and in sentences, for the commands, scripts and the report."""

from dataclasses import asdict
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.app.workflow.kernel_text import kernel_text
from widemargin.app.workflow.metrics import score_sentence
from widemargin.app.workflow.model import TableModel, is_scikit_learns_svm
from widemargin.core.certificate import Certificate
from widemargin.core.public import public
from widemargin.kernels.records import KERNELS

SHOWN_PARAMETERS = (
    "kernel",
    "C",
    "nu",
    "alpha",
    "epsilon",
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


def _as_table(model: Any) -> TableModel:
    if isinstance(model, TableModel):
        return model
    model = getattr(model, "best_estimator_", model)
    svm = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(svm, BaseEstimator):
        check_is_fitted(svm)
    is_svm = hasattr(svm, "certificate_") or is_scikit_learns_svm(svm)
    if not (is_svm and hasattr(model, "n_features_in_")):
        raise ValueError(
            "Only an SVM can be described, alone or at the end of a pipeline that takes numbers. "
            f"Take the SVM out of this {type(model).__name__}, and describe it from Python."
        )
    return TableModel.around(model)


@public
def describe(model: Any) -> dict[str, Any]:
    """Return a fitted model's parameters, columns, certificate and scores, as a dict for JSON.

    The model is a `TableModel`, or an SVM, ours or scikit-learn's, alone or in a pipeline.
    """
    table = _as_table(model)
    estimator = table.machine
    kernel = getattr(estimator, "kernel", None)
    of_kernel = KERNELS[str(kernel)].parameters if str(kernel) in KERNELS else ()
    names = *SHOWN_PARAMETERS, *(name for name in of_kernel if name != "gamma")
    parameters = {
        name: value for name in names if (value := getattr(estimator, name, None)) is not None
    }
    if isinstance(factors := parameters.get("class_weight"), dict):
        names_of = dict(zip(table.classes.tolist(), table.labels, strict=True))
        parameters["class_weight"] = {names_of.get(key, key): factors[key] for key in factors}
    if hasattr(estimator, "kernel_"):
        parameters["kernel"] = kernel_text(estimator.kernel_)
    if "gamma" in of_kernel:
        parameters["gamma"] = estimator.gamma_
    may_be_read_from_text = hasattr(estimator, "first_index_") or kernel == "precomputed"
    if estimator.certificate_.status == "unknown" and may_be_read_from_text:
        # The model files of LIBSVM and LIBLINEAR do not store these.
        parameters = {k: v for k, v in parameters.items() if k not in ("C", "nu", "epsilon")}
    return {
        **({"alert": table.summary["alert"]} if "alert" in table.summary else {}),  # to come first
        "estimator": type(estimator).__name__,
        "parameters": parameters,
        "task": table.task,
        "target": table.schema.target,
        "labels": table.labels,
        "features": table.schema.width,
        "columns": [
            {**vars(column), "categories": [*column.categories]} for column in table.schema.columns
        ],
        "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
        "threshold": table.threshold,
        **({} if table.shifts is None else {"shifts": table.shifts.tolist()}),
        "certificate": certificate_figures(estimator.certificate_),
        "verdict": certificate_sentence(estimator.certificate_),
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
        model += f", and its {moved} for balanced accuracy"
    score = [str(facts["alert"])] if "alert" in facts else []
    score += [score_sentence(facts["evaluation"])] if "evaluation" in facts else []
    score += [str(facts["split"])] if "split" in facts else []
    return [*score, facts["verdict"], model + "."]
