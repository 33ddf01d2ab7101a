"""Model files: our own archive, and LIBSVM's text."""
