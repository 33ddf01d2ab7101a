"""The PyTorch back end: kernel values are computed on a GPU."""
