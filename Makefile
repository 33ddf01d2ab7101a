PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test test-simd test-drop-in lint docs bench

demo: .venv/.base
	$(BIN)/widemargin train example:digits

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(TESTS)

# The tests of compiled code again: for AVX2 (where that is not the default), and for a processor with no extensions.
SIMD_TESTS := tests/core tests/data tests/kernels tests/operators tests/solvers \
  tests/formulations tests/prediction tests/training tests/estimators
test-simd: .venv/.dev
	if grep -qs avx512f /proc/cpuinfo; then \
	  WIDEMARGIN_INSTRUCTION_SET=avx2 $(MAKE) test TESTS="$(SIMD_TESTS)"; fi
	WIDEMARGIN_INSTRUCTION_SET=generic $(MAKE) test TESTS="$(SIMD_TESTS)"

# The installed scikit-learn's own SVM tests, on our classes.
test-drop-in: .venv/.dev
	$(BIN)/python -m pytest -q -c /dev/null -p no:cacheprovider -p tests.dropin.swap -W ignore \
	  --pyargs sklearn.svm.tests

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(DATA) --chart docs/images/speed.png

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.docs .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
