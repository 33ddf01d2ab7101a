"""A data matrix as compiled code reads it, and the sums and statistics of its rows."""
