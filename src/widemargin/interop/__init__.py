"""Ways into and out of other libraries: scikit-learn's own objects, patching, and ONNX."""
