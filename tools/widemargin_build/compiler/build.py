"""From a unit to an object file. That of an entry point has a function that CPython can call."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import EntryPoint, Unit
from widemargin.core.machine_code import OBJECT_PREFIX, RAISE_SYMBOL
from widemargin_build.compiler.boundary import LONG, OBJECT, VOID, Boundary
from widemargin_build.compiler.functions import UnlinkedLibrary, declare_records, dispatcher
from widemargin_build.compiler.typing import result_type, variant_types
from widemargin_build.targets import C_FUNCTIONS, LLVM_PROCESSORS, PYTHON_FUNCTIONS, Platform


def compile_unit(unit: Unit, platform: Platform) -> bytes:
    """Compile a unit for a platform, and for this process's instruction set."""
    with global_compiler_lock, _no_garbage_collection():
        declare_records()
        variants = [_compiled_for(unit, *each) for each in enumerate(variant_types(unit.function))]
        module = llvm.parse_assembly(str(_wrapper(unit, variants)))
        for library in _libraries_behind([variant.library for variant in variants]):
            module.link_in(library._get_module_for_linking(), preserve=True)
        machine = _target_machine(platform)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        _set_linkage(module, unit, platform)
        _optimise(module, machine)
        _refuse_unknown_symbols(module, unit)
        return bytes(machine.emit_object(module))


def _target_machine(platform: Platform) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    processor = LLVM_PROCESSORS.get(INSTRUCTION_SET, "generic")
    target = llvm.Target.from_triple(platform.llvm_triple)
    return target.create_target_machine(processor, opt=3, reloc="pic", codemodel="small")


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Numba makes millions of lasting objects, which the collector would visit again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compiled_for(unit: Unit, variant: int, parameters: tuple[Any, ...]) -> Any:
    function, result = dispatcher(unit), result_type(unit.function, variant)
    function.compile(parameters if result is None else result(*parameters))
    return function.overloads[parameters]


def _libraries_behind(roots: list[Any]) -> list[Any]:
    """These libraries and all that they call, each before its callees.

    That order matters, because the linker leaves out a function that nothing has asked for yet.
    """
    callees_first: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in callees_first:
            for callee in library._linking_libraries if type(library) is UnlinkedLibrary else ():
                visit(callee)
            callees_first[library] = None

    for root in roots:
        visit(root)
    return list(reversed(callees_first))


def _set_linkage(module: Any, unit: Unit, platform: Platform) -> None:
    """Python sees the entry point and the objects' variables, and other units see the variants."""
    for value in (*module.functions, *module.global_variables):
        if value.name == unit.name or value.name.startswith(OBJECT_PREFIX):
            value.storage_class = "dllexport" if platform.system == "windows" else "default"
        elif value.name in map(unit.symbol, range(2)):
            value.visibility = "hidden"
        elif not value.is_declaration:
            value.linkage = "internal"


def _optimise(module: Any, machine: Any) -> None:
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.slp_vectorization = False  # as in Numba: it is slow, and the hot loops are explicit
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)


def _refuse_unknown_symbols(module: Any, unit: Unit) -> None:
    """A part of Numba, or of CPython outside its stable ABI, would be missing when it is loaded."""
    for value in (*module.functions, *module.global_variables):
        is_ours = value.name.startswith(("llvm.", "widemargin."))
        if value.is_declaration and not (
            is_ours or value.name in (*C_FUNCTIONS, *PYTHON_FUNCTIONS)
        ):
            raise TypeError(f"{unit.name} needs {value.name}, which compiled code may not use.")


def _wrapper(unit: Unit, variants: list[Any]) -> Any:
    """The IR of the functions that the object file exports."""
    context = cpu_target.target_context
    module = context.create_module(unit.name)
    for number, variant in enumerate(variants):
        callee = context.declare_function(module, variant.fndesc)
        function = ir.Function(module, callee.ftype, unit.symbol(number))
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(builder.call(callee, function.args, tail=True))
    if isinstance(unit, EntryPoint):
        _add_python_function(module, unit, variants)
    return module


def _add_python_function(module: Any, entry: EntryPoint, variants: list[Any]) -> None:
    """A PyCFunction that calls the first variant whose types its arguments have."""
    context = cpu_target.target_context
    function = ir.Function(module, ir.FunctionType(OBJECT, [OBJECT, OBJECT]), entry.name)
    builder = ir.IRBuilder(function.append_basic_block())
    python = Boundary(context, builder)
    for variant in variants:
        mismatch = function.append_basic_block()
        kinds = types.Tuple(variant.signature.args)
        arguments = python.from_python(kinds, function.args[1], mismatch)
        _emit_call(python, variant, cgutils.unpack_tuple(builder, arguments))
        builder.position_at_end(mismatch)
        python.call("PyErr_Clear", VOID)
    python.set_type_error(f"The arguments of {entry.name} are not of the annotated types.")
    builder.ret(OBJECT(None))


def _emit_call(python: Boundary, variant: Any, arguments: list[Any]) -> None:
    """Call the variant without the GIL, and return its result or raise its exception."""
    context, builder, signature = python.context, python.builder, variant.signature
    callee = context.declare_function(builder.module, variant.fndesc)
    thread_state = python.call("PyEval_SaveThread", OBJECT)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    python.call("PyEval_RestoreThread", VOID, thread_state)
    with builder.if_then(status.is_ok):
        builder.ret(python.to_python(signature.return_type, result))
    with builder.if_then(status.is_user_exc):
        exception = builder.load(status.excinfoptr)
        pickled, size = (builder.extract_value(exception, field) for field in (0, 1))
        text = python.call("PyBytes_FromStringAndSize", OBJECT, pickled, builder.sext(size, LONG))
        raising = python.python_object(RAISE_SYMBOL)
        python.call("PyObject_CallFunction", OBJECT, raising, python.text("N"), text, n_fixed=2)
    builder.ret(OBJECT(None))
