"""Model files, in widemargin's archive format and in LIBSVM's and LIBLINEAR's text formats.

Nothing here imports `widemargin.app`, and so Arrow, unless a file holds one of its classes.
"""
