"""Turns the package's compiled functions into shared libraries. None of this is in the wheel.

__main__      `python -m widemargin_build`: a wheel's library, or all that a checkout needs
checkout      the library of one entry point, built when a checkout first calls it
targets       the systems and processors to build for
dependencies  all that goes into a unit, and its digest
objects       each unit's object file, kept under that digest
linking       from object files to a shared library
compiler      from a unit to an object file, by Numba and LLVM
"""
