# Every target sets up what it needs in a folder .venv*. PYTHON=... chooses the interpreter of a
# new .venv, and ARGS=... goes to the demo, pytest or the benchmarks.

BIN := .venv/bin
SET_UP := sh scripts/environment.sh
ANY_PYTHON := "3.11 3.10 3.9 3.8 3.12"
# Two processes halve the wait. ARGS="-n 0" runs in one, as a debugger needs.
PYTEST := pytest -n 2 --dist loadfile

# Python's version, then MXNet's.
MATRIX := 3.8-1.6.0 3.8-1.7.0.post2 3.11-1.9.1 3.12-1.9.1
MATRIX_TARGETS := $(addprefix test-python-,$(MATRIX))

.PHONY: demo test lint test-bounds test-matrix test-windows test-horovod benchmarks peers notebooks
.PHONY: docs $(MATRIX_TARGETS)
.NOTPARALLEL:

demo:
	@$(SET_UP) .venv $(ANY_PYTHON) -e .
	$(BIN)/python -m batchload demo $(ARGS)

test:
	@$(SET_UP) .venv $(ANY_PYTHON) -e ".[test,gluoncv]"
	@$(SET_UP) .venv $(ANY_PYTHON) --no-deps gluoncv
	$(BIN)/python -m $(PYTEST) $(ARGS)

lint:
	@$(SET_UP) .venv $(ANY_PYTHON) -e ".[lint,test]"
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs:
	@$(SET_UP) .venv $(ANY_PYTHON) -e ".[docs]"
	$(BIN)/python -m mkdocs build

test-bounds:
	@$(SET_UP) .venv $(ANY_PYTHON) -e ".[test]"
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m $(PYTEST) tests/transforms tests/kernels tests/fusion tests/formats $(ARGS)

test-matrix:
	@$(MAKE) --keep-going --no-print-directory $(MATRIX_TARGETS)

$(MATRIX_TARGETS): test-python-%:
	@PYTHON= $(SET_UP) .venv-$* $(firstword $(subst -, ,$*)) -e ".[test]" mxnet==$(lastword $(subst -, ,$*))
	.venv-$*/bin/python -m $(PYTEST) $(ARGS)

test-windows:
	bash scripts/wine.sh -m $(PYTEST) -rfEs $(ARGS)

test-horovod:
	bash tests/sampling/horovod.sh

benchmarks:
	@$(SET_UP) .venv-bench $(ANY_PYTHON) -e ".[bench,gluoncv]"
	@$(SET_UP) .venv-bench $(ANY_PYTHON) --no-deps gluoncv
	.venv-bench/bin/python -m benchmarks --write $(ARGS)

peers:
	bash benchmarks/peers/build.sh

notebooks:
	@$(SET_UP) .venv $(ANY_PYTHON) -e ".[notebooks]"
	IPYKERNEL_CELL_NAME=cell PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m nbconvert --to notebook --execute --inplace notebooks/*.ipynb
