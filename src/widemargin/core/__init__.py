"""The lowest layer: errors, the certificate, SIMD, threads, compilation and progress bars."""
