"""The arguments and flags that several commands share."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer
from typer.core import TyperGroup

from widemargin.app.io.options import ReadOptions


def option(help: str, *names: str, panel: str | None = None, **settings: Any) -> Any:
    """Declare a flag. `panel` is the heading under which --help lists it."""
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **settings)


class Commands(TyperGroup):
    """Refuses a flag that is given twice, unless it is a list. Typer would keep only the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            settings = command.context_settings
            context = command.context_class(command, ctx, name, **settings)
            given: list[Any] = command.make_parser(context).parse_args(list(rest))[2]
            for flag, count in Counter(given).items():
                is_switch = getattr(flag, "is_flag", False) and not flag.secondary_opts
                if count > 1 and not (flag.multiple or is_switch):
                    names = " / ".join([*flag.opts, *flag.secondary_opts])
                    context.fail(
                        f"{names} is given {count} times, and takes one value. Give it once."
                    )
        return name, command, rest


Data: TypeAlias = Annotated[
    str,
    typer.Argument(
        help="CSV, a workbook, Parquet, ARFF or LIBSVM text; - for standard input; example:NAME."
    ),
]
ModelFile: TypeAlias = Annotated[
    str, typer.Argument(help="A widemargin, LIBSVM or LIBLINEAR model.")
]
AsJson: TypeAlias = Annotated[bool, option("Print one JSON object, for scripts.", "--json")]
Device: TypeAlias = Annotated[str | None, option("cuda to work on a GPU, or cpu.", panel="Running")]
Raw: TypeAlias = Annotated[
    bool, option("Put no apostrophe before text that starts with = + - or @.", "--raw")
]
MetricName: TypeAlias = Annotated[
    str | None,
    option(
        "accuracy, balanced-accuracy, f1, macro-f1, roc-auc, average-precision, r2, mae or rmse. "
        "For several labels: micro-f1, macro-f1, hamming-loss or exact-match."
    ),
]

# For each field of `ReadOptions`: its type, its help, and any flag names other than the default.
READ_FLAGS = {
    "sep": (str, "The character between cells, or tab.", ()),
    "quotes": (bool, "Whether quotes enclose cells, or are only text.", ("--quotes/--no-quotes",)),
    "decimal": (str, "The decimal mark: . or ,", ()),
    "dates": (str, "How to read 01/02/2024: dmy or mdy.", ()),
    "case": (str, "Whether Aa and aa are two labels or categories: keep or ignore.", ()),
    "skip_rows": (int, "Lines above the header.", ()),
    "header": (bool, "Whether the first row has names.", ("--header/--no-header",)),
    "na": (list[str], "A word for a missing value, in place of the usual ones. Repeatable.", ()),
    "encoding": (str, "Such as utf-8 or cp1252.", ()),
    "sheet": (str, "A workbook's sheet, by name.", ()),
    "format": (str, "What a text file holds: table or libsvm.", ()),
    "first_index": (int, "A LIBSVM file's first feature: 0 or 1.", ()),
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `options` parameter by a flag for each field of `ReadOptions`."""
    signature = inspect.signature(command)
    parameters = [
        parameter for name, parameter in signature.parameters.items() if name != "options"
    ]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option(text, *names, panel="Reading the file")],
        )
        for name, (kind, text, names) in READ_FLAGS.items()
    ]

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in READ_FLAGS}
        given["sep"] = "\t" if given["sep"] in ("tab", "\\t") else given["sep"]
        command(**arguments, options=ReadOptions(**given))

    with_options.__signature__ = signature.replace(parameters=parameters + flags)  # type: ignore[attr-defined]
    with_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters + flags
    }
    return with_options
