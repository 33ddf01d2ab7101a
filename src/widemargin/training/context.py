"""What a kernel SVM's fit is given besides its data and its formulation."""

from typing import NamedTuple

from widemargin.core.arrays import Floats, Indices
from widemargin.core.lazy import Memo
from widemargin.core.progress import ProgressCallback
from widemargin.solvers.stopping import Stopping


class InitialPoint(NamedTuple):
    """The `support`, `dual_coef` and perhaps `products` of a `KernelModel` of X's first rows.

    All subsets of a table start from it; or if `by_subset`, each from its own row of `dual_coef`.
    """

    support: Indices
    dual_coef: Floats
    products: Floats | None = None
    by_subset: bool = False


class FitContext(NamedTuple):
    """The limits of a fit, and what it may reuse from other fits.

    Attributes
    ----------
    memory : int
        Bytes for all kernel values: `cache_size`.
    report : function or None
        Told what share of the work is done, as that of part 0.
    initial : InitialPoint or None
    keeps_products : bool
        Whether the model is to have `products`. The table must then be all rows at one value.
    scratch : Memo or None
        Memory that is reused by the tables of one loop, such as a search.
    finishes_exactly : bool
        Whether small problems go on from `tol` to their exact optimum.
    """

    stopping: Stopping
    memory: int
    shrinking: bool = True
    report: ProgressCallback | None = None
    initial: InitialPoint | None = None
    keeps_products: bool = False
    scratch: Memo | None = None
    finishes_exactly: bool = True
