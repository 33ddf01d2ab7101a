"""`write_report`: fills in `page.html`, to make one file that fetches nothing and runs nothing."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.resources import files

import numpy as np
from jinja2 import Environment
from matplotlib import rc_context
from matplotlib.figure import Figure

from widemargin.app.report import plots
from widemargin.app.report.boundary import can_draw_boundary, plot_boundary
from widemargin.app.report.effects import plot_effects
from widemargin.app.workflow.description import description_lines, score_tables
from widemargin.app.workflow.effects import Effects
from widemargin.app.workflow.facts import describe
from widemargin.app.workflow.metrics import Evaluation
from widemargin.app.workflow.model import TableModel
from widemargin.app.workflow.targets import MULTI_LABEL, ONE_CLASS, REGRESSION
from widemargin.app.workflow.training import Training
from widemargin.core.public import public
from widemargin.core.streams import PathLike, text_output
from widemargin.core.text import listed, printable
from widemargin.diagnostics.models import named_kernel
from widemargin.explaining.functions import work_per_row

# A plot's title, and a function that draws it on `ax`.
Picture = tuple[str, Callable[..., object]]
# Margins are computed pair by pair, which past this many classes takes longer than the fit.
MAX_CLASSES_FOR_MARGINS = 30
MAX_PLOTTED_TARGETS = 8
# The picture of effects has up to so many rows, within this work, which is about 4 s on one core.
MIN_EXPLAINED_ROWS, MAX_EXPLAINED_ROWS, EXPLAINING_WORK = 10, 300, 4 * 10**9
MAX_EXPLAINED_COLUMNS = 2000
# By the part of a plot's title before any colon.
CAPTIONS = {
    "Precision and recall of all labels": "Every label of the held-out rows, as one threshold "
    "moves. The dashed line is guessing.",
    "Confusion": "Held-out rows, by their true and their predicted class.",
    "ROC curve": "Held-out rows, as the threshold moves. The dashed line is guessing.",
    "Precision and recall": "Held-out rows, as the threshold moves. The dashed line is guessing.",
    "Residuals": "Held-out rows. A pattern means that the model misses something.",
    "Calibration": "Held-out rows. On the dashed line, a probability means what it says. "
    "Larger dots have more rows.",
    "Columns": "On held-out rows. Correlated columns can both look unimportant.",
    "Intervals": "A sample of the held-out rows. A red one lies outside its interval.",
    "Effects": "Each dot is a training row. It lies to the right where the column's value moves "
    "the model that way, compared with ordinary rows, and to the left where it does the opposite.",
    "Search": "Cross-validated scores. The star is the best. In a map, white cells were not tried.",
    "Tube": "Training rows, after scaling. An error inside the tube costs nothing.",
    "Boundary": "Training rows, after scaling. Dashed lines are the margins. In a projection "
    "the regions are a slice, so a row may lie in another class's region and still be "
    "classified correctly.",
    "Margins": "Training rows. Those below 0 are misclassified, and those below 1 violate "
    "the margin.",
}


@public
def write_report(training: Training, path: PathLike) -> None:
    """Write the score, the certificate, the notes and the plots of a `train` result."""
    facts = describe(training.model)
    pictures = [
        (title, CAPTIONS[title.partition(":")[0]], _as_image(draw))
        for title, draw in _pictures(training)
    ]
    targets = training.model.schema.target_names
    source = files("widemargin.app.report").joinpath("page.html").read_text("utf-8")
    environment = Environment(autoescape=True, finalize=printable, trim_blocks=True)
    page = environment.from_string(source).render(
        facts,
        subject=listed(targets) if len(targets) > 1 else facts["target"],
        lines=description_lines(facts),
        tables=score_tables(facts.get("evaluation", {})),
        pictures=pictures,
    )
    with text_output(path) as file:
        file.write(page)


def _held_out_pictures(evaluation: Evaluation, model: TableModel) -> Iterator[Picture]:
    y, answers, labels = evaluation.y, evaluation.answers, model.labels
    if labels:
        yield "Confusion", partial(plots.plot_confusion, y, answers.predictions, labels=labels)
    elif model.task == REGRESSION:
        yield "Residuals", partial(plots.plot_residuals, y, answers.predictions)
    if answers.bounds is not None:
        yield "Intervals", partial(plots.draw_intervals, y, answers.predictions, answers.bounds)
    if len(labels) == 2 and len(np.unique(y)) == 2:
        scored = y, answers.scores, evaluation.weights
        yield "ROC curve", partial(plots.draw_roc_curve, *scored)
        yield "Precision and recall", partial(plots.draw_precision_recall_curve, *scored)
    if answers.probabilities is not None:
        columns = slice(len(labels) == 2, None)  # of two classes, only the positive one
        happened = (y[:, None] == np.arange(len(labels)))[:, columns].ravel()
        probabilities = answers.probabilities[:, columns].ravel()
        yield "Calibration", partial(plots.plot_calibration, happened, probabilities)


def _pictures_of_outputs(evaluation: Evaluation, model: TableModel) -> Iterator[Picture]:
    """Each target has a plot, in its own units. Labels share theirs."""
    y, (predictions, scores, probabilities, _) = evaluation.y, evaluation.answers
    if model.task != MULTI_LABEL:
        for k, name in enumerate(model.schema.output_names[:MAX_PLOTTED_TARGETS]):
            yield f"Residuals: {name}", partial(plots.plot_residuals, y[:, k], predictions[:, k])
    if scores is not None and y.any():
        weights = None if evaluation.weights is None else evaluation.weights.repeat(y.shape[1])
        curve = partial(plots.draw_precision_recall_curve, y.ravel(), scores.ravel(), weights)
        yield "Precision and recall of all labels", curve
    if probabilities is not None:
        yield "Calibration", partial(plots.plot_calibration, y.ravel(), probabilities.ravel())


def _pictures(training: Training) -> Iterator[Picture]:
    """Yield each plot that suits the model."""
    model, data, labels = training.model, training.data, training.model.labels
    if training.evaluation:
        held_out = _pictures_of_outputs if model.schema.outputs else _held_out_pictures
        yield from held_out(training.evaluation, model)
    if training.importance:
        yield "Columns", partial(plots.plot_importance, training.importance)
    yield from _pictures_of_effects(training)
    if training.search:
        yield "Search", partial(plots.plot_search, training.search)
    if can_draw_boundary(model.machine) and model.task == REGRESSION and data.y is not None:
        scaled = (data.y - model.target_centre) / model.target_spread
        yield "Tube", partial(plot_boundary, model.estimator, data.X, scaled)
    elif can_draw_boundary(model.machine):
        deciding = model.shifted_estimator
        yield "Boundary", partial(plot_boundary, deciding, data.X, data.y, labels=labels)
    # Such an indefinite kernel has no feature space in which to measure margins.
    kernel = named_kernel(model.machine) if hasattr(model.machine, "kernel") else None
    has_distances = not (kernel and kernel.rejects_negative_norm)
    if data.y is not None and 0 < len(labels) <= MAX_CLASSES_FOR_MARGINS and has_distances:
        rows = plots.sample_rows(len(data.y))
        X, y = data.X[rows], data.y[rows]
        yield "Margins", partial(plots.plot_margins, model.shifted_estimator, X, y)


def _pictures_of_effects(training: Training) -> Iterator[Picture]:
    """One for each class, target or label, of as many rows as take a few seconds."""
    model, X = training.model, training.data.X
    if model.background is None or X.shape[1] > MAX_EXPLAINED_COLUMNS:
        return
    count = min(
        MAX_EXPLAINED_ROWS, EXPLAINING_WORK // work_per_row(model.machine, model.background)
    )
    if count < min(MIN_EXPLAINED_ROWS, X.shape[0]):
        return
    effects, rows = Effects(model), np.random.default_rng(0).permutation(X.shape[0])[:count]
    result = effects.shapley_values(X[rows])
    if len(model.labels) > 2:
        result = replace(result, values=result.values @ effects.towards_classes())
    towards = {ONE_CLASS: ["ordinary"], MULTI_LABEL: model.schema.output_names}.get(model.task)
    if model.task == REGRESSION:
        towards = [f"a higher {name}" for name in model.schema.target_names]
    labels = model.labels[1:] if len(model.labels) == 2 else model.labels
    towards = towards or [f"{model.schema.target} = {label}" for label in labels]
    for output, name in enumerate(towards[:MAX_PLOTTED_TARGETS]):
        yield f"Effects: towards {name}", partial(plot_effects, result, output=output)


def _as_image(draw: Callable[..., object]) -> str:
    """Draw a plot as SVG in base64. Text stays text, so the browser's fonts can show any script."""
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    content = io.BytesIO()
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "widemargin"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw(ax=figure.subplots())
        figure.savefig(content, format="svg", dpi=150, metadata={"Date": None})
    return base64.b64encode(content.getvalue()).decode()
