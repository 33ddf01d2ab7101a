"""Describes a model as a dict and in sentences, for the commands, scripts and the report."""

from dataclasses import asdict
from typing import Any

from widemargin.app.workflow.kernel_text import kernel_text
from widemargin.app.workflow.metrics import score_sentence
from widemargin.app.workflow.model import TableModel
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


@public
def describe(model: Any) -> dict[str, Any]:
    """Return a fitted model's parameters, columns, certificate and scores, as a dict for JSON."""
    table = TableModel.around(model)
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
    if estimator.certificate_.status == "unknown":  # LIBSVM's model files do not store these
        parameters = {k: v for k, v in parameters.items() if k not in ("C", "nu", "epsilon")}
    return {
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
        "certificate": certificate_figures(estimator.certificate_),
        "verdict": certificate_sentence(estimator.certificate_),
        **{name: value for name, value in table.summary.items() if name != "trivial"},
    }


def description_lines(facts: dict[str, Any]) -> list[str]:
    """Turn the result of `describe` into sentences: any score, the certificate and the model."""
    shown = (
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}"
        for k, v in facts["parameters"].items()
    )
    model = f"The model is {facts['estimator']}({', '.join(shown)})"
    if facts["support_vectors"]:
        model += f", with {facts['support_vectors']:,} support vectors"
    if facts["threshold"] is not None:
        model += f" and the threshold {facts['threshold']:.4g}"
    score = [score_sentence(facts["evaluation"])] if "evaluation" in facts else []
    score += [str(facts["split"])] if "split" in facts else []
    return [*score, facts["verdict"], model + "."]
