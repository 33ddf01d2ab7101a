"""A sum or product of kernels as the command line writes it: "tanimoto(bit_*) + 0.5*rbf(mass)"."""

import functools
import operator
import re
from fnmatch import fnmatchcase

from widemargin.app.workflow.schema import Schema
from widemargin.core.text import counted, quoted
from widemargin.kernels.combined import ColumnKernel, CombinedKernel, KernelProduct, KernelSum
from widemargin.kernels.records import KERNELS

PART = re.compile(
    r"(?P<sign>^|[+*]) *(?:(?P<weight>\d*\.?\d+(?:e-?\d+)?) *\* *)?"
    r"(?P<name>[a-z]\w*) *(?:\((?P<columns>[^()]*)\))? *"
)


def parse_kernel(text: str, schema: Schema) -> str | CombinedKernel:
    """A plain name stays as it is."""
    if not set(text) & set("+*("):
        return text
    parts = list(PART.finditer(text.strip()))
    if "".join(part[0] for part in parts) != text.strip() or parts[0]["sign"]:
        raise ValueError(
            f"Cannot read the kernel {quoted(text)}. Write a name, or a sum or product such as "
            '"tanimoto(bit_*) + 0.5*rbf(mass, charge)".'
        )
    terms: list[CombinedKernel] = []
    for part in parts:
        columns = None if part["columns"] is None else _positions(part["columns"], schema)
        kernel = ColumnKernel(part["name"], columns, weight=float(part["weight"] or 1))
        kernel._validate_params()
        terms.append(terms.pop() * kernel if part["sign"] == "*" else kernel)
    return functools.reduce(operator.add, terms)


def _positions(patterns: str, schema: Schema) -> list[int]:
    """Where the `Encoder` puts the matching columns: those of numbers come first, in order."""
    every_name, positions = schema.names, set[int]()
    names = [every_name[at] for at in _number_columns(schema)]
    for pattern in map(str.strip, patterns.split(",")):
        found = {
            at for at, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)
        }
        if not found:
            raise ValueError(f"In --kernel, {quoted(pattern)} matches no column of numbers.")
        positions |= found
    return sorted(positions)


def _number_columns(schema: Schema) -> list[int]:
    kinds = [column.kind for column in schema.columns] or ["number"] * schema.width
    return [at for at, kind in enumerate(kinds) if kind in ("number", "date")]


def columns_of_counts(kernel: object, schema: Schema) -> list[int]:
    """The columns that a part of a combined kernel takes as they are, and so must not be scaled."""
    if not isinstance(kernel, CombinedKernel):
        return []
    numbers, parts = _number_columns(schema), kernel._mapped(lambda part: part)._parts()
    takers = (part for part in parts if KERNELS[part.kernel].takes_counts)
    return sorted({numbers[at] for part in takers for at in part._positions(len(numbers), None)})


def kernel_text(kernel: CombinedKernel) -> str:
    """For a summary of a fitted kernel."""
    if isinstance(kernel, ColumnKernel):
        weight = "" if kernel.weight == 1 else f"{kernel.weight:g}*"
        has_gamma = "gamma" in KERNELS[kernel.kernel].parameters
        gamma = f", gamma {kernel.gamma:.3g}" if has_gamma else ""
        return f"{weight}{kernel.kernel}({counted(len(kernel.columns), 'column')}{gamma})"
    if isinstance(kernel, KernelSum):
        return " + ".join(map(kernel_text, kernel._operands(KernelSum)))
    return " * ".join(
        f"({kernel_text(factor)})" if isinstance(factor, KernelSum) else kernel_text(factor)
        for factor in kernel._operands(KernelProduct)
    )
