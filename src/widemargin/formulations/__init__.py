"""Each machine as a `Problem`, and the model read off its solution."""
