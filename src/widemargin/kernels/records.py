"""What a kernel is: K(x, z) = link(scale * measure(x, z) + offset)."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto


class Measure(Enum):
    DOT_PRODUCT = auto()
    SQUARED_DISTANCE = auto()
    ABSOLUTE_DISTANCE = auto()


class Link(Enum):
    POWER = auto()
    EXP = auto()
    TANH = auto()


@dataclass(frozen=True)
class Kernel:
    measure: Measure
    link: Link
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1

    @property
    def is_distance(self) -> bool:
        """Whether only x - z matters, so that the data may be centred."""
        return self.measure is not Measure.DOT_PRODUCT

    @property
    def is_definite(self) -> bool:
        """Whether every Gram matrix is positive semidefinite, at least where sum(a) is fixed."""
        if self.link is Link.POWER:
            return self.offset >= 0 or self.degree <= 1
        return self.link is Link.EXP


LINEAR = Kernel(Measure.DOT_PRODUCT, Link.POWER)

# Each takes scikit-learn's gamma, coef0 and degree.
KERNELS: dict[str, Callable[[float, float, int], Kernel]] = {
    "linear": lambda *_: LINEAR,
    "poly": lambda *parameters: Kernel(Measure.DOT_PRODUCT, Link.POWER, *parameters),
    "sigmoid": lambda gamma, coef0, _: Kernel(Measure.DOT_PRODUCT, Link.TANH, gamma, coef0),
    "rbf": lambda gamma, *_: Kernel(Measure.SQUARED_DISTANCE, Link.EXP, -gamma),
    "laplacian": lambda gamma, *_: Kernel(Measure.ABSOLUTE_DISTANCE, Link.EXP, -gamma),
}
