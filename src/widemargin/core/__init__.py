"""Foundations that know nothing of kernels: errors, SIMD, threads, compilation, progress."""
