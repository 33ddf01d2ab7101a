"""The compiled core: kernel values, a panel of rows by a strip of columns at a time.

A panel's rows lie side by side in SIMD lanes. `dense` or `sparse` measures them against a few
dozen columns into a strip that stays in the first-level cache, `links` turns the strip into
kernel values, and `sweep` stores or sums those. Each value comes from the same instructions
wherever it falls, so no result depends on the batch or on the number of threads.
"""
