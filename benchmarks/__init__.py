"""Speed and memory of widemargin beside its peers. Run `python -m benchmarks --help`."""
