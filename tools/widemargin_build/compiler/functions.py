"""Shows Numba the functions and records that `core/jit.py` has marked."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic, typeof_impl

from widemargin.core.jit import (
    RECORD_CLASSES,
    Callback,
    Choice,
    Inlined,
    Intrinsic,
    Marked,
    Outlined,
    Subroutine,
    Unit,
)
from widemargin.core.machine_code import OBJECT_PREFIX
from widemargin_build.compiler import memory, system, vectors
from widemargin_build.compiler.boundary import INT, OBJECT, VOID, Boundary
from widemargin_build.compiler.typing import numba_type, result_type, variant_types

# "_nrt": False turns Numba's runtime off. It would have to be loaded with the code, and its atomic
# reference counts make threads that share an array contend.
NUMBA_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# These passes serve features that our code does not use, and take a quarter of Numba's time.
SKIPPED_PASSES = {
    "FindLiterallyCalls",
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "NopythonRewrites",
    "WithLifting",
}
# Where the intrinsics of each module are implemented, under the same names.
IMPLEMENTATIONS = {
    "widemargin.core.arena": memory,
    "widemargin.core.crew": system,
    "widemargin.core.simd": vectors,
}


class UnlinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Keeps one function as LLVM IR, with a list of the libraries that it calls.

    By default Numba links all callees into each function, optimises that and emits machine code
    for it, at every level of calls. Here that happens once, for the entry point.
    """

    is_outlined = False

    def _optimize_functions(self, module: Any) -> None:
        for function in module.functions if self.is_outlined else ():
            if not function.is_declaration:
                function.add_function_attribute("noinline")

    def finalize(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        codegen = copy.copy(self._codegen)
        codegen.set_env = lambda *_: None  # there is no machine code to give an environment
        return codegen


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInference(NopythonTypeInference):  # type: ignore[misc]
    """Lets a function return an array. Numba forbids that where its runtime is off."""

    _name = "widemargin_type_inference"

    def run_pass(self, state: Any) -> Any:
        context = state.targetctx
        state.targetctx = context.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = context


class _FrontEnd(Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, compiling into an `UnlinkedLibrary`."""

    is_outlined = False

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_TypeInference if step is NopythonTypeInference else step, description)
            for step, description in pipeline.passes
            if step.__name__ not in SKIPPED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = UnlinkedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.is_outlined = self.is_outlined
        return super().compile_extra(function)


class _OutliningFrontEnd(_FrontEnd):
    is_outlined = True


@functools.cache
def dispatcher(marked: Marked) -> Any:
    """Numba's function for a unit or a subroutine, which it compiles for each call's types."""
    options = {**NUMBA_OPTIONS, "forceinline": isinstance(marked, Inlined)}
    front_end = _OutliningFrontEnd if isinstance(marked, Outlined) else _FrontEnd
    function = njit(pipeline_class=front_end, **options)(marked.function)
    for_types = function.get_call_template
    # Numba would compile it again for each constant that it is called with.
    function.get_call_template = lambda arguments, keywords: for_types(
        tuple(map(types.unliteral, arguments)),
        {name: types.unliteral(kind) for name, kind in keywords.items()},
    )
    return function


@functools.cache
def _intrinsic_type(definition: Callable[..., Any]) -> Any:
    """`definition` maps a typing context and argument types to a signature and a code generator."""
    operation = intrinsic(prefer_literal=True)(definition)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(operation)


@typeof_impl.register(Subroutine)  # type: ignore[untyped-decorator]
def _type_of_subroutine(marked: Subroutine, _: Any) -> Any:
    return types.Dispatcher(dispatcher(marked))


@typeof_impl.register(Intrinsic)  # type: ignore[untyped-decorator]
def _type_of_intrinsic(marked: Intrinsic, _: Any) -> Any:
    function = marked.function
    return _intrinsic_type(getattr(IMPLEMENTATIONS[function.__module__], function.__name__))


@typeof_impl.register(Unit)  # type: ignore[untyped-decorator]
def _type_of_unit(marked: Unit, _: Any) -> Any:
    return _intrinsic_type(_unit_definition(marked))


@functools.cache
def _unit_definition(marked: Unit) -> Any:
    """A call of another object file, by the first variant that the arguments suit."""

    def call(context: Any, *arguments: Any) -> Any:
        for variant, kinds in enumerate(variant_types(marked.function)):
            conversions = map(context.can_convert, arguments, kinds)
            if all(each is not None and each <= Conversion.safe for each in conversions):
                signature = result_type(marked.function, variant)(*kinds)
                return signature, functools.partial(_emit_unit_call, marked.symbol(variant))
        return None

    return memory.with_parameters_of(marked.function, call)


def _emit_unit_call(symbol: str, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    convention, kinds = context.call_conv, (signature.return_type, signature.args)
    callee = cgutils.get_or_insert_function(
        builder.module, convention.get_function_type(*kinds), symbol
    )
    status, result = convention.call_function(builder, callee, *kinds, values)
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return result


@typeof_impl.register(Choice)  # type: ignore[untyped-decorator]
def _type_of_choice(marked: Choice, _: Any) -> Any:
    return _intrinsic_type(_choice_definition(marked))


@functools.cache
def _choice_definition(marked: Choice) -> Any:
    (kinds,) = variant_types(marked.function)
    if any(variant_types(unit.function) != [kinds[1:]] for unit in marked.units):
        raise TypeError(f"Each unit of {marked.name} must take its parameters after the first.")

    def call(*_: Any) -> Any:
        return result_type(marked.function, 0)(*kinds), functools.partial(_emit_choice, marked)

    return memory.with_parameters_of(marked.function, call)


def _emit_choice(marked: Choice, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (chosen, *arguments), of_unit = values, signature.return_type(*signature.args[1:])
    result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
    for number, unit in enumerate(marked.units):
        with builder.if_then(builder.icmp_signed("==", chosen, chosen.type(number))):
            value = _emit_unit_call(unit.symbol(0), context, builder, of_unit, arguments)
            builder.store(value, result)
    return builder.load(result)


@typeof_impl.register(Callback)  # type: ignore[untyped-decorator]
def _type_of_callback(marked: Callback, _: Any) -> Any:
    return _intrinsic_type(_callback_definition(marked))


@functools.cache
def _callback_definition(marked: Callback) -> Any:
    result = numba_type(marked.function.__annotations__["return"], np.float64)

    def call(_: Any, *arguments: Any) -> Any:
        return result(*map(types.unliteral, arguments)), functools.partial(_emit_callback, marked)

    return memory.with_parameters_of(marked.function, call)


def _emit_callback(
    marked: Callback, context: Any, builder: Any, signature: Any, values: Any
) -> Any:
    """Take the GIL, call the function, and pass any exception up through the compiled callers."""
    python, failure = Boundary(context, builder), builder.append_basic_block()
    gil = python.call("PyGILState_Ensure", INT)
    kinds = types.BaseTuple.from_types(signature.args)
    arguments = python.to_python(kinds, context.make_tuple(builder, kinds, values))
    returned = python.call(
        "PyObject_CallObject", OBJECT, python.python_object(OBJECT_PREFIX + marked.name), arguments
    )
    python.call("Py_DecRef", VOID, arguments)
    with builder.if_then(cgutils.is_null(builder, returned), likely=False):
        builder.branch(failure)
    result = python.from_python(signature.return_type, returned, failure)
    python.call("Py_DecRef", VOID, returned)
    python.call("PyGILState_Release", VOID, gil)
    with builder.goto_block(failure):
        with builder.if_then(cgutils.is_not_null(builder, returned)):
            python.set_type_error(f"The result of {marked.name} is not of the annotated type.")
            python.call("Py_DecRef", VOID, returned)
        python.call("PyGILState_Release", VOID, gil)
        context.call_conv.return_exc(builder)
    return result


def declare_records() -> None:
    """Let compiled code call the classes of the records that have been defined so far."""
    for cls in RECORD_CLASSES:
        _declare_record(cls)


@functools.cache
def _declare_record(cls: type) -> None:
    if not issubclass(cls, tuple):
        infer_global(cls, _intrinsic_type(memory.constructor(cls)))
