"""From a raw file to a tuned and explained model: all that the command line does."""
