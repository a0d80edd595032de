PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
KERNELS := $(shell find dendropy_diversification -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
SANITIZED := build/sanitized

.PHONY: demo test lint docs test-sanitized clean

demo: $(INSTALLED)
	$(BIN)/dendropy-diversification clads --example --out demo/clads --seed 1 --overwrite
	$(BIN)/dendropy-diversification fbd --example --out demo/fbd --seed 1 --overwrite

test: $(INSTALLED) .venv/extra-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED) .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/cython-lint $(filter-out %.h,$(KERNELS))
	$(BIN)/mypy

docs: $(INSTALLED) .venv/extra-docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

# The suite on a bounds-checked, address-sanitised copy of the kernels. Needs GCC on Linux.
test-sanitized: $(INSTALLED) .venv/extra-test
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r dendropy_diversification tests tutorials benchmarks setup.py pyproject.toml README.md LICENSE $(SANITIZED)
	cd $(SANITIZED) && DD_CHECKED_BUILD=1 $(CURDIR)/$(BIN)/python setup.py -q build_ext --inplace --force
	cd $(SANITIZED) && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		$(CURDIR)/$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

clean:
	rm -rf .venv build dist demo docs/_build *.egg-info
	find dendropy_diversification -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# An extra's requirements alone, since installing the package again would rebuild its kernels.
.venv/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
