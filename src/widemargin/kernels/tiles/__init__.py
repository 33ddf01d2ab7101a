"""Compiled kernel evaluation, blocked for the caches and registers like a matrix product (GEMM).

Every kernel is computed in one form, a `TileFormula`:

    K(x, z) = link(scale * sum_k combine(x_k, z_k) + term(x) + term(z))

With combine = x_k * z_k the sums are the matrix product X Z'. The RBF kernel, for one, takes
-gamma |x|^2 as its terms, 2 gamma as its scale and exp as its link. Other choices of `combine`
give distances directly. So the loops are those of a GEMM (Goto and van de Geijn, "Anatomy of
high-performance matrix multiplication", 2008), with the link and the use of the values fused in.

"Rows" are the samples x and "columns" the samples z of the block K(rows, columns):

    for each panel of rows:                 # up to 64 rows; threads take panels from a queue
        pack the panel                      # transposed: a SIMD lane per row
        for each strip of 48 columns:       # the columns are read in place, not packed
            strip = sums over the features  # dense.py or sparse.py
            strip = link(strip)             # links.py
            store the strip in the block, or add strip @ weights to the products

- **Packing** copies the panel's rows, from anywhere in the data, so that one feature of many rows
  is one SIMD vector. It is done once per panel and serves every column.
- **The micro-kernel** of dense data keeps a register tile of sums: 2 or 4 vectors of rows by 6
  columns. For each feature it loads those vectors once, and combines them with a scalar from each
  column. No sum ever runs across lanes. The sparse micro-kernel takes the whole panel against one
  column, and visits only that column's nonzeros.
- **The strip** is the buffer for the values of a panel against 48 columns. It stays in the L1
  cache from the sums to their use, so K @ weights never writes K to memory.

Each value comes from the same instructions wherever it falls in a block, so no result depends on
the batch or on the number of threads.

`shapes.py` has the sizes and records, and `sweep.py` the loops above. `kernels/evaluator.py` is
the entry point from Python.
"""
