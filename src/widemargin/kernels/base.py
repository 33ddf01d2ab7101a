"""What a built-in kernel must say about itself. No other code may tell kernels apart by name.

A kernel is evaluated in two stages. The first is a `Measure`: a sum over the features of two rows,
such as their dot product. It holds nearly all the work. The second turns that sum, and the norms
of the two rows, into K(x, z).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from widemargin.core.arrays import Floats
from widemargin.data.rows import Rows
from widemargin.kernels.tiles import shapes
from widemargin.kernels.tiles.shapes import TileFormula


class Measure(NamedTuple):
    """A sum over the features of two rows x and z.

    A distance also has an expanded form, norm(x) + norm(z) + factor * (another sum). That is
    faster, and touches only the entries that two sparse rows share. But its terms cancel where
    rows are far from the origin.

    Attributes
    ----------
    combine : int
        The tiles' code for the sum itself.
    expanded_combine, expanded_factor : int or None, float
        The tiles' code for the sum in the expanded form, if there is one, and the factor on it.
    expands_dense_rows : bool
        Whether the expanded form is the faster one for dense rows too.
    has_l1_norm : bool
        Whether norm(x) is sum(|x_k|). Otherwise it is sum(x_k^2).
    """

    name: str
    combine: int
    expanded_combine: int | None = None
    expanded_factor: float = 1.0
    expands_dense_rows: bool = False
    has_l1_norm: bool = False

    def tile_formula(self, expanded: bool, link: int, scale: float, degree: int = 1) -> TileFormula:
        """link(scale * measure + term(x) + term(z)). If `expanded`, the terms bring the norms."""
        if not expanded:
            return TileFormula(self.combine, link, scale, degree)
        assert self.expanded_combine is not None
        return TileFormula(self.expanded_combine, link, scale * self.expanded_factor, degree)


DOT_PRODUCT = Measure("dot product", shapes.PRODUCT)
# |x - z|^2 = |x|^2 + |z|^2 - 2 x.z
SQUARED_DISTANCE = Measure(
    "squared distance", shapes.SQUARED_DIFFERENCE, shapes.PRODUCT, -2.0, expands_dense_rows=True
)
# sum|x - z| = sum|x| + sum|z| + sum(|x - z| - |x| - |z|), whose last term is 0 where x or z is.
MANHATTAN_DISTANCE = Measure(
    "Manhattan distance", shapes.ABSOLUTE_DIFFERENCE, shapes.OVERLAP, has_l1_norm=True
)
# (x - z)^2 / (x + z) = x + z - 4 x z / (x + z)
CHI_SQUARED_DISTANCE = Measure(
    "χ² distance", shapes.CHI_SQUARED, shapes.HALF_HARMONIC_MEAN, -4.0, has_l1_norm=True
)
INTERSECTION = Measure("intersection", shapes.MINIMUM, has_l1_norm=True)


class MeasuredBlock(NamedTuple):
    """A measure between n_rows and n_columns samples, in arrays of the library `xp`.

    `values` has shape (n_rows, n_columns), `row_norms` (n_rows, 1) and `column_norms` (n_columns,).
    `xp` is `numpy` or `torch`.
    """

    values: Any
    row_norms: Any
    column_norms: Any
    xp: Any


class RoundingInputs(NamedTuple):
    """What the rounding error of a row's kernel values depends on.

    Attributes
    ----------
    norms : array of shape (n_samples,)
        The measure's norm of each row, after any centring.
    summation : array of shape (n_samples,), or one number for all
        The relative error of a sum over the row's entries, in units of roundoff.
    expanded : bool
        Whether the measure is computed in its expanded form.
    rows_are_rounded : bool
        Whether the rows themselves were rounded, to float32.
    """

    norms: Floats
    summation: Floats | float
    expanded: bool
    rows_are_rounded: bool


@dataclass(frozen=True)
class Kernel(ABC):
    """A kernel with its parameters, which have scikit-learn's meaning.

    Every member that differs between kernels is abstract, so a record that leaves one out cannot
    be made, and never inherits another kernel's answer.
    """

    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    # The value of the estimators' `kernel` parameter.
    name: ClassVar[str]
    # Which of "gamma", "degree" and "coef0" the formula uses.
    parameters: ClassVar[tuple[str, ...]]
    # Whether it is meant for counts or bits as they are, which standardising would spoil.
    takes_counts: ClassVar[bool] = False
    needs_non_negative: ClassVar[bool] = False
    # Whether rows of 0 and 1 are packed into bits. The tiles must then sum a dot product.
    packs_bits: ClassVar[bool] = False
    # Whether rows on a lattice become integers. The tiles must then scale a dot product of the rows
    # as they are.
    takes_integers: ClassVar[bool] = False
    # "sum" or "product", if K(x, z) is that over the features of a function of x_k and z_k alone.
    over_features: ClassVar[str | None] = None

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @property
    @abstractmethod
    def allows_centring(self) -> bool:
        """Whether K(x - c, z - c) = K(x, z), so that rows may be centred to keep their digits."""

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether 0 <= K(x, z) <= 1, and K vanishes unless z is near x."""

    @property
    @abstractmethod
    def is_definite(self) -> bool:
        """Whether every kernel matrix is positive semidefinite, at least where sum(a) is fixed."""

    @abstractmethod
    def from_measure(self, block: MeasuredBlock) -> Any:
        """The formula, for NumPy and PyTorch. It turns `block.values` into K, and returns it."""

    @abstractmethod
    def tile_formula(self, expanded: bool) -> TileFormula:
        """The formula, for the SIMD tiles."""

    @abstractmethod
    def tile_terms(self, norms: Floats, expanded: bool) -> Floats:
        """term(x) in the tile formula, for rows of these norms."""

    @abstractmethod
    def diagonal(self, norms: Floats) -> Floats:
        """K(x, x), for rows of these norms."""

    @abstractmethod
    def sensitivity(self, inputs: RoundingInputs) -> Floats:
        """The error bound: s(x) for each row, in units of roundoff.

        A computed K(x, z) is off by about s(x) if the kernel `is_local`, and else by s(x) s(z).
        """

    @property
    def is_linear(self) -> bool:
        """Whether K(x, z) = x.z, so that products with K can go through w = sum(a_j x_j)."""
        return False

    @staticmethod
    def spread(mean: float, variance: float) -> float:
        """Of X's entries, the figure in gamma="scale" = 1 / (n_features * spread)."""
        return variance

    def transformed(self, rows: Rows) -> Rows:
        """The rows as the measure sees them. Each row's result may depend on that row alone."""
        return rows
