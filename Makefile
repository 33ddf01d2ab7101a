PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test test-simd test-shipping test-drop-in test-interop test-lowest test-newest wheel lint docs bench

# A checkout builds its machine code as it is called. This builds all that is missing, on all cores.
PRECOMPILE := $(BIN)/python -m widemargin_build
PYTEST := -m pytest -q -n auto --maxprocesses 4

demo: .venv/.base
	$(PRECOMPILE)
	$(BIN)/widemargin train example:digits
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/python $(PYTEST) $(TESTS)

# The tests of SIMD code again: for AVX2 (where that is not the default), and for a processor with no extensions.
SIMD_TESTS := tests/core/test_simd.py tests/data tests/kernels tests/operators tests/prediction \
  tests/solvers/qp/test_smo.py tests/solvers/qp/test_newton.py tests/formulations/test_hard_cases.py
test-simd: .venv/.dev
	if grep -qs avx512f /proc/cpuinfo; then \
	  WIDEMARGIN_INSTRUCTION_SET=avx2 $(MAKE) test TESTS="$(SIMD_TESTS)"; fi
	WIDEMARGIN_INSTRUCTION_SET=generic $(MAKE) test TESTS="$(SIMD_TESTS)"

wheel: .venv/.dev
	$(BIN)/uv build --quiet --wheel --clear --out-dir build/wheel

# The wheel as users install it, and the libraries for other platforms.
test-shipping: .venv/.dev wheel
	$(BIN)/pytest -q -m "shipping and not slow" tests/shipping

# The installed scikit-learn's own tests of all that `patch_sklearn` replaces, under that patch.
THEIR_TESTS := svm.tests model_selection.tests.test_search model_selection.tests.test_validation \
  feature_selection.tests.test_rfe tests.test_calibration tests.test_multiclass tests.test_multioutput
test-drop-in: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q -c /dev/null -p no:cacheprovider -p tests.dropin.swap -W ignore \
	  -n auto --maxprocesses 4 --pyargs $(THEIR_TESTS:%=sklearn.%)

# With the libraries that take our models.
test-interop: .venv/.interop
	$(MAKE) test TESTS="tests/interop tests/test_docs.py"

# The wheel, beside the lowest versions that pyproject.toml allows, or the newest that PYTHON can
# have. The tests are those that lean most on other libraries, and VERSION_TESTS names others.
# `make wheel` comes first.
VERSION_TESTS ?= tests/app/cli tests/app/io tests/app/report tests/backends/test_row_order.py \
  tests/estimators/test_interface.py tests/interop tests/saving tests/search
EXTRAS ?= interop
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/$*
	$(BIN)/uv pip install --quiet --python build/$* --resolution $(RESOLUTION) \
	  --requirements pyproject.toml $(EXTRAS:%=--extra %)
	$(BIN)/uv pip install --quiet --python build/$* --no-deps build/wheel/*.whl
	build/$*/bin/python $(PYTEST) -m "not slow" $(VERSION_TESTS)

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

# The build's own requirements go into this environment, where the checkout needs them anyway.
PIP_INSTALL := $(BIN)/python -m pip install --quiet
BUILD_REQUIREMENTS := import tomllib; \
  print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], 'editables')

.venv/.build: pyproject.toml | $(BIN)/python
	$(PIP_INSTALL) $$($(BIN)/python -c "$(BUILD_REQUIREMENTS)")
	touch $@

.venv/.base: .venv/.build
	$(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

# liblinear-multicore comes as source, and its build needs a recent setuptools.
.venv/.bench: .venv/.build
	$(PIP_INSTALL) --upgrade setuptools
	$(PIP_INSTALL) --no-build-isolation --editable ".[bench]"
	touch $@

.venv/.dev .venv/.docs .venv/.interop: .venv/.%: .venv/.build
	$(PIP_INSTALL) --no-build-isolation --editable ".[$*]"
	touch $@
