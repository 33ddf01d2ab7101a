"""A model in plain words and figures, for `inspect`, for scripts and for the report."""

from dataclasses import asdict
from typing import Any

from widemargin.app.workflow.metrics import score_sentence
from widemargin.app.workflow.model import TableModel
from widemargin.core.certificate import Certificate

SHOWN_PARAMETERS = "kernel", "C", "nu", "alpha", "epsilon", "loss", "penalty", "class_weight"
KERNEL_PARAMETERS = {"poly": ("degree", "coef0"), "sigmoid": ("coef0",)}
VERDICTS = {
    "optimal": "The fit reached the optimum, within its tolerance.",
    "precision_limit": "The fit is as near the optimum as rounding allows, but not within tol.",
    "stalled": "The fit is not at the optimum.",
    "max_iter": "The fit ran out of steps before the optimum.",
    "max_time": "The fit ran out of time before the optimum.",
}


def certificate_sentence(certificate: Certificate) -> str:
    if certificate.status == "unknown":
        return "The model came from LIBSVM's format, which does not say how near the optimum it is."
    gap = f", and its relative duality gap is {abs(certificate.gap):.2g}"
    return (
        f"{VERDICTS[certificate.status]} Its optimality conditions hold to "
        f"{certificate.kkt_violation:.2g}{gap if certificate.convex else ''}."
    )


def certificate_figures(certificate: Certificate) -> dict[str, Any]:
    return {**asdict(certificate), "gap": certificate.gap, "optimal": certificate.optimal}


def describe(model: Any) -> dict[str, Any]:
    """What a fitted or loaded model is, as a dict that suits JSON."""
    table = TableModel.around(model)
    machine, kernel = table.machine, getattr(table.machine, "kernel", None)
    names = *SHOWN_PARAMETERS, *KERNEL_PARAMETERS.get(str(kernel), ())
    parameters = {
        name: value for name in names if (value := getattr(machine, name, None)) is not None
    }
    if kernel in ("rbf", "laplacian", "poly", "sigmoid"):
        parameters["gamma"] = machine.gamma_
    if machine.certificate_.status == "unknown":  # the file did not have them
        parameters = {k: v for k, v in parameters.items() if k not in ("C", "nu", "epsilon")}
    return {
        "estimator": type(machine).__name__,
        "parameters": parameters,
        "task": table.task,
        "target": table.schema.target,
        "labels": table.labels,
        "features": table.schema.width,
        "columns": [asdict(column) for column in table.schema.columns],
        "support_vectors": len(machine.support_) if hasattr(machine, "support_") else None,
        "threshold": table.threshold,
        "certificate": certificate_figures(machine.certificate_),
        "verdict": certificate_sentence(machine.certificate_),
        **{name: value for name, value in table.summary.items() if name != "trivial"},
    }


def description_lines(facts: dict[str, Any]) -> list[str]:
    """The score if there is one, the certificate, and the model."""
    shown = (
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}"
        for k, v in facts["parameters"].items()
    )
    count, threshold = facts["support_vectors"], facts["threshold"]
    model = f"The model is {facts['estimator']}({', '.join(shown)})"
    model += f", with {count:,} support vectors" if count else ""
    model += "" if threshold is None else f" and the threshold {threshold:.4g}"
    score = [score_sentence(facts["evaluation"])] if "evaluation" in facts else []
    return [*score, facts["verdict"], model + "."]
