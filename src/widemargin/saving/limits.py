"""Size limits on files, which keep a damaged or hostile one from exhausting the memory."""

# One more than the largest index must still fit in int32.
MAX_FEATURE_INDEX = 2**31 - 2
# One-vs-one training makes n_classes (n_classes - 1) / 2 binary models.
MAX_CLASSES = 1000
MAX_JSON_BYTES = 2**28
# The share of the computer's memory that an unpacked archive may take.
MAX_ARCHIVE_MEMORY_SHARE = 0.5
