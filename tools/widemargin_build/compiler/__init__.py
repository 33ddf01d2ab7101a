"""Turns a unit into an object file. It is imported only when one is missing.

Numba translates each function to LLVM IR. The rest is done here, so that running the result needs
neither Numba nor its runtime.

build      links an entry point's functions, optimises them once, and emits the object file
functions  shows Numba what the decorators of `core/jit.py` mean
typing     Numba's types for our annotations, with records and Python objects
boundary   converts between Python objects and compiled values, for entry points and callbacks
memory     the arrays and records of `core/arena.py`
system     the clock and the yield of `core/crew.py`
vectors    the SIMD operations of `core/simd.py`, with their type and helpers in vector_calls
"""
