# Every target sets up what it needs in a folder .venv*. PYTHON=... chooses the interpreter of a
# new .venv, and ARGS=... goes to the demo, pytest or the benchmarks.

BIN := .venv/bin
SET_UP := sh scripts/environment.sh
ANY_PYTHON := "3.11 3.10 3.9 3.8 3.12"
# Three processes keep two cores busy while tests wait for timeouts. ARGS="-n 0" runs in one, as a
# debugger needs.
PYTEST := pytest -n 3 --dist loadfile

# The versions of Python, MXNet and NumPy. `make test` has the newest NumPy that its Python allows.
MATRIX := 3.8-1.6.0-1.23 3.8-1.7.0.post2-1.24 3.11-1.9.1-1.23 3.12-1.9.1-1.26
MATRIX_TARGETS := $(addprefix test-python-,$(MATRIX))
version = $(word $(1),$(subst -, ,$*))

.PHONY: demo test lint test-bounds test-matrix test-windows test-horovod benchmarks peers notebooks
.PHONY: docs test-torch test-gluonnlp $(MATRIX_TARGETS)
.NOTPARALLEL:
# Packages are installed without bytecode, which is quicker, so Python has to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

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
	@PYTHON= $(SET_UP) .venv-$* $(call version,1) -e ".[test]" mxnet==$(call version,2) "numpy==$(call version,3).*"
	.venv-$*/bin/python -m $(PYTEST) $(ARGS)

# In an environment of its own, since GluonCV does not import beside PyTorch 2.
test-torch:
	@$(SET_UP) .venv-torch "3.11 3.12 3.10" -e ".[test]" torch==2.13.0
	.venv-torch/bin/python -m pytest tests/loader/torch_check.py $(ARGS)

# GluonNLP is compiled as it is installed, and its C code is too old for later Pythons.
test-gluonnlp:
	@PYTHON= $(SET_UP) .venv-gluonnlp 3.8 -e ".[test]" gluonnlp==0.10.0
	.venv-gluonnlp/bin/python -c "import gluonnlp"
	.venv-gluonnlp/bin/python -m pytest tests/batchify/test_stock.py -k gluonnlp $(ARGS)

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
