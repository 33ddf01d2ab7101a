"""The PyTorch back end: kernel values are computed on a GPU, or on PyTorch's CPU build.

The rows and the row cache stay on the device. The solver is the usual one, on the processor.

backend  the `Backend`; it imports the others, and so PyTorch, only on first use
device   tensors on a device, and kernel values between them
rows     training rows and their row cache on the device, and prediction there
"""
