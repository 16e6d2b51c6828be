# make demo   compiles the example detector, simulates its Verilog and draws the result
# make test   every check and test; PYTEST="tests/synth -x" narrows the tests
# make test-conda-verilator   the same with conda-forge's Verilator; it needs micromamba
# make test-installs   tries the last commit as a wheel and as a git URL, in new environments

PYTHON ?= python$(shell cat .python-version)
PYTEST ?=
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
CONDA := .tools/conda-verilator
CELLS := hapqc/backends/rtl

export PATH := $(CURDIR)/$(BIN):$(PATH)
# Python has to store bytecode: pip compiles none for the test packages, most of whose modules are never imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-conda-verilator test-installs lint run-pytest demo-tools test-tools

demo: demo-tools
	$(BIN)/python examples/demo.py

# Lint uses one core, so it runs beside the tests. They still finish if it fails.
test:
	$(MAKE) --no-print-directory --keep-going --jobs 2 lint run-pytest

run-pytest: test-tools
	MAKEFLAGS= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(PYTEST)

test-conda-verilator: $(CONDA)/first/verilator
	$< --version
	PATH="$(CURDIR)/$(<D):$$PATH" $(MAKE) test

# Verilator is linked alone, so that the compiler and Python beside it stay off PATH.
$(CONDA)/first/verilator:
	micromamba create -q -y -p "$(CURDIR)/$(CONDA)" --override-channels -c conda-forge verilator
	mkdir -p $(@D) && ln -s ../bin/verilator $@

test-installs: demo-tools
	PYTHON=$(PYTHON) .ci/check-installs

lint: test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd $(CELLS) && for cell in *.v; do verilator --lint-only -Wall -y . $$cell || exit 1; done
	for cell in hapqc/deployment/rtl/*.v hapqc/backends/shared/rtl/*.v; do verilator --lint-only -Wall -y $${cell%/*} -y $(CELLS) $$cell || exit 1; done

demo-tools: .venv/installed
	.ci/install-tools g++ verilator

test-tools: .venv/installed-for-tests
	.ci/install-tools g++ verilator iverilog ccache tclsh initdb yosys

.venv/installed: pyproject.toml .python-version
	@command -v $(PYTHON) >/dev/null || { echo "error: $(PYTHON) is missing. Install it, or name it: make PYTHON=PATH" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-for-tests: .venv/installed tests/requirements-no-deps.txt
	$(INSTALL) --no-compile --editable '.[test]'
	$(INSTALL) --no-compile --no-deps --requirement tests/requirements-no-deps.txt
	touch $@
