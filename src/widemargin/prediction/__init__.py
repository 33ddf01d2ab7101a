"""A fitted model's decision values, their precision, votes and probabilities."""
