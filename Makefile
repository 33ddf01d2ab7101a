PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test test-simd test-shipping test-drop-in test-interop lint docs bench

# An editable install has no machine code. This builds what is missing, on all cores.
PRECOMPILE := $(BIN)/python -m widemargin.precompile

demo: .venv/.base
	$(PRECOMPILE)
	$(BIN)/widemargin train example:digits
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(TESTS)

# The tests of SIMD code again: for AVX2 (where that is not the default), and for a processor with no extensions.
SIMD_TESTS := tests/core/test_simd.py tests/data tests/kernels tests/operators tests/prediction \
  tests/solvers/qp/test_smo.py tests/solvers/qp/test_newton.py tests/formulations/test_hard_cases.py
test-simd: .venv/.dev
	if grep -qs avx512f /proc/cpuinfo; then \
	  WIDEMARGIN_INSTRUCTION_SET=avx2 $(MAKE) test TESTS="$(SIMD_TESTS)"; fi
	WIDEMARGIN_INSTRUCTION_SET=generic $(MAKE) test TESTS="$(SIMD_TESTS)"

# The wheel, and the code for arm64.
test-shipping: .venv/.dev
	$(BIN)/pytest -q -m shipping tests/shipping

# The installed scikit-learn's own SVM tests, on our classes.
test-drop-in: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q -c /dev/null -p no:cacheprovider -p tests.dropin.swap -W ignore \
	  --pyargs sklearn.svm.tests

# With the libraries that take our models, and then with the lowest scikit-learn that we support.
LOWEST := .venv/lowest
test-interop: .venv/.interop
	$(MAKE) test TESTS="tests/interop tests/test_docs.py::test_deploying"
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(LOWEST) scikit-learn==1.7.0
	PYTHONPATH=$(CURDIR)/$(LOWEST) $(MAKE) test \
	  TESTS="tests/interop/test_converting.py tests/interop/test_patching.py tests/saving/test_steps.py"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

bench: .venv/.bench
	$(PRECOMPILE)
	$(BIN)/python -m benchmarks $(DATA) --chart docs/images/speed.png

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.docs .venv/.bench .venv/.interop: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
