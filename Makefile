PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-all test-gpu test-oldest lint pages

demo: .venv/.installed
	@copy=$$(mktemp -d) && cp -R demo/. $$copy && cd $$copy && \
	echo '$$ python train.py' && { $(CURDIR)/$(BIN)/python train.py 2>&1 | tail -n 1 | cut -c 1-120; } && \
	printf '\n$$ rewriter fix .\n' && $(CURDIR)/$(BIN)/rewriter fix --python $(CURDIR)/$(BIN)/python . && \
	printf '\n$$ python train.py\n' && $(CURDIR)/$(BIN)/python train.py && \
	printf '\nThe repaired copy is in %s\n' $$copy

test: .venv/.installed-dev
	@$(BIN)/python -m compileall -q rewriter codemods  # each test's process would, where bytecode is not kept
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet

# The same, with every case of the long sweeps.
test-all:
	PYTEST_ADDOPTS=--every-case $(MAKE) test

# The demo and the golden cases on CUDA. Without a device, they are skipped.
test-gpu: .venv/.installed-dev
	REWRITER_TEST_DEVICE=cuda $(BIN)/pytest --quiet -rs tests/end_to_end/test_elsewhere.py

# The same on the oldest Python and torch that runs may use. It needs micromamba.
test-oldest: .venv/.installed-dev .venv/oldest
	REWRITER_TEST_PYTHON=.venv/oldest/bin/python $(BIN)/pytest --quiet tests/end_to_end/test_elsewhere.py

.venv/oldest:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge python=3.9 'pytorch=2.4.1=cpu_generic*' 'numpy<2'

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# docs/codemods/ is made from the codemods' docstrings.
pages: .venv/.installed
	$(BIN)/python -c 'import pathlib, rewriter.reports.manual as m; \
	[pathlib.Path(f"docs/codemods/{name}.md").write_text(page) for name, page in m.pages().items()]'

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.installed
