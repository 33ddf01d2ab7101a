"""What a least-squares solver is given besides its problem."""

from dataclasses import dataclass

from widemargin.solvers.stopping import Stopping


@dataclass(frozen=True, kw_only=True)
class RidgeSettings(Stopping):
    """The stopping rule, and the bytes of `memory` for a kernel matrix or its preconditioner."""

    memory: int
