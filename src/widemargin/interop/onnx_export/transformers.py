"""scikit-learn's steps from numbers to numbers.

Each does its step's own operations in their order, so that exact ties stay exact.
"""

from typing import Any

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.diagnostics.functions import dense
from widemargin.interop.onnx_export.graph import Tensor, refusal, refuse_too_many
from widemargin.interop.onnx_export.inputs import Columns, Probe
from widemargin.interop.onnx_export.kernels import unit_rows

# Data is taken to lie within this many standard deviations of its mean.
DEVIATIONS = 4
# `Normalizer` magnifies the errors of a short row. Rows are taken to be at least this long.
SHORTEST_ROW = 0.1
# The functions that a `FunctionTransformer` may have: each one's graph, inverse and derivative.
FUNCTIONS: dict[Any, tuple[Any, Any, Any]] = {
    np.log: (lambda x: x.op("Log"), np.exp, lambda x: 1 / x),
    np.log1p: (lambda x: (x + 1).op("Log"), np.expm1, lambda x: 1 / (1 + x)),
}


def standardised(
    x: Columns, centres: Any, spreads: Any, radii: Any, middles: Any = None
) -> Columns:
    """(x - centres) / spreads, for data within `radii` of `middles`, or else of the centres."""

    def back(probe: Probe) -> Probe:
        before = Probe(probe.rows * spreads + centres, probe.slopes / spreads, probe.guessed)
        return before.knowing(centres if middles is None else middles, radii)

    return x.computed((x.values - centres) / spreads, back)


def standard_scaler(step: Any, x: Columns) -> Columns:
    if not (step.with_mean or step.with_std):
        return x
    centres, spreads = step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
    return standardised(x, centres, spreads, DEVIATIONS * spreads, step.mean_)


def robust_scaler(step: Any, x: Columns) -> Columns:
    spreads = step.scale_ if step.with_scaling else 1.0
    if step.with_centering:
        return standardised(x, step.center_, spreads, DEVIATIONS * spreads)
    return x.computed(  # it knows nothing of offsets, so a guess stays one
        x.values / spreads, lambda p: Probe(p.rows * spreads, p.slopes / spreads, p.guessed)
    )


def max_abs_scaler(step: Any, x: Columns) -> Columns:
    scaled = standardised(x, 0.0, step.scale_, step.max_abs_)
    return _clipped(scaled, -1.0, 1.0) if getattr(step, "clip", False) else scaled


def min_max_scaler(step: Any, x: Columns) -> Columns:
    def back(probe: Probe) -> Probe:
        rows, slopes = (probe.rows - step.min_) / step.scale_, probe.slopes * step.scale_
        return Probe(rows, slopes, probe.guessed).knowing(step.data_min_, step.data_range_)

    scaled = x.computed(x.values * step.scale_ + step.min_, back)
    return _clipped(scaled, *step.feature_range) if step.clip else scaled


def _clipped(x: Columns, low: float, high: float) -> Columns:
    return x.computed(x.values.clip(low, high), lambda probe: probe)


def normalizer(step: Any, x: Columns) -> Columns:
    values = x.values.requiring_finite(step)
    is_max = step.norm == "max"
    norms = values.op("Abs").reduce("Max") if is_max else values.reduce(step.norm.upper())

    def back(probe: Probe) -> Probe:
        """An error also reaches the other features, through the norm."""
        if not probe.rows.any(axis=1).all():  # a row of zeros would jump to unit length
            x.compared_with([0.0])
        rows, sizes = np.clip(probe.rows, -1, 1), np.minimum(probe.sizes, 1)
        slopes = probe.slopes + sizes * probe.slopes.max()
        return Probe(rows * SHORTEST_ROW, slopes / SHORTEST_ROW, probe.guessed | True)

    return x.computed(unit_rows(values, norms, least=10 * EPS), back)


def binarizer(step: Any, x: Columns) -> Columns:
    x.compared_with([step.threshold])
    return x.indicators((x.values.requiring_finite(step) > step.threshold).as_numbers(), x.width)


def _projected(x: Columns, values: Tensor, components: Floats, centres: Any = 0.0) -> Columns:
    """`values` is (x - centres) @ components.T, for components that are about orthonormal."""

    def back(probe: Probe) -> Probe:
        # A feature's errors reach the components with either sign, so their squares add up.
        with np.errstate(invalid="ignore"):  # an infinite slope times 0
            slopes = np.sqrt(probe.slopes**2 @ components**2)
        sizes = np.abs(centres) + np.sqrt(probe.sizes**2 @ components**2)
        return Probe(sizes[None], slopes, np.ones(x.width, bool))

    return x.computed(values, back, len(components))


def projection(step: Any, x: Columns) -> Columns:
    refuse_too_many(int(np.prod(step.components_.shape)))
    components = dense(step.components_)
    return _projected(x, x.values @ components.T, components)


def pca(step: Any, x: Columns) -> Columns:
    deviations = np.sqrt(np.asarray(step.explained_variance_, np.float64))
    values = (x.values - step.mean_) @ step.components_.T
    scores = _projected(x, values, dense(step.components_), step.mean_)
    least = np.finfo(step.explained_variance_.dtype).eps
    spreads = np.maximum(deviations, least) if step.whiten else 1.0
    return standardised(scores, 0.0, spreads, DEVIATIONS * deviations)


def polynomial_features(step: Any, x: Columns) -> Columns:
    """Each monomial is a product of as many factors as the degree, some of which are 1."""
    refuse_too_many(step.n_output_features_ * x.width)
    powers = step.powers_
    factors = np.full((len(powers), max(powers.sum(axis=1).max(), 1)), x.width)
    for own, exponents in zip(factors, powers, strict=True):
        own[: exponents.sum()] = np.repeat(np.arange(x.width), exponents)
    x.values.graph.holds_per_row(factors.size)
    with_one = x.values.op("Pad", [0, 0, 0, 1], 1.0)

    def back(probe: Probe) -> Probe:
        """A monomial's relative error is the sum of its factors'."""
        orders, sizes = np.maximum(powers.sum(axis=1), 1), probe.sizes
        is_lowest = (powers > 0) & (orders == orders[powers.any(axis=1)].min())[:, None]
        own = np.where(is_lowest, (sizes ** (1 / orders))[:, None], 0).max(axis=0)
        with np.errstate(invalid="ignore"):
            slopes = (probe.slopes * sizes) @ powers / np.where(own > 0, own, 1)
        return Probe(own[None], slopes, np.ones(x.width, bool))

    products = with_one.take(factors).reduce("Prod", axis=2, keepdims=False)
    return x.computed(products, back, len(powers))


def selector(step: Any, x: Columns) -> Columns:
    return x.take(step.get_support(indices=True))


def function_transformer(step: Any, x: Columns) -> Columns:
    if step.func is None:
        return x
    if not isinstance(step.func, np.ufunc) or step.func not in FUNCTIONS or step.kw_args:
        name = getattr(step.func, "__name__", step.func)
        raise refusal(f"a FunctionTransformer may have numpy.log or numpy.log1p, but has {name}")
    forward, inverse, derivative = FUNCTIONS[step.func]

    def back(probe: Probe) -> Probe:
        """The error is largest where |x f'(x)| is, which need not be at the largest x."""
        rows = inverse(np.clip(probe.rows, -80, 80))
        sizes = np.abs(rows).max(axis=0)
        gains = np.abs(rows * derivative(rows)).max(axis=0) / np.where(sizes > 0, sizes, 1)
        with np.errstate(invalid="ignore"):
            return Probe(rows, probe.slopes * gains, probe.guessed)

    return x.computed(forward(x.values), back)
