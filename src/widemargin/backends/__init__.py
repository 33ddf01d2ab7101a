"""Where a fit's rows live and its kernel values are computed.

base       the protocol: `Backend`, and the `TrainingData` that it holds for a fit
selection  chooses a back end; the only module that imports the three below
local      this process's own cores
dask/      the workers of a Dask cluster
torch/     a GPU, through PyTorch
remote     the operator that the last two share
"""
