"""From a data set to quadratic programs, and from their solutions to a model."""
