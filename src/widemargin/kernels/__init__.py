"""The built-in kernels, and the code that evaluates them on rows.

base       `Kernel`: what the rest of the package may ask of a kernel
records    one record per kernel, and the table `KERNELS` of their names
combined   weighted sums and products of them, on chosen columns
bits       rows of 0 and 1, packed
lattice    rows of multiples of one step, as 16-bit integers or bytes
precision  rows prepared for a kernel in float32 or float64, and the error of its values
evaluator  runs the tiles on threads
tiles/     the compiled SIMD loops
"""
