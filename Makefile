PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
KERNELS := $(shell find dendropy_diversification -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
SANITIZED := build/sanitized
LOWEST := build/lowest
SOURCES := dendropy_diversification tests tutorials benchmarks setup.py pyproject.toml README.md LICENSE
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test lint docs test-lowest test-lanes test-sanitized clean

demo: $(INSTALLED)
	$(BIN)/dendropy-diversification clads --example --out demo/clads --seed 1 --overwrite
	$(BIN)/dendropy-diversification fbd --example --out demo/fbd --seed 1 --overwrite

test: $(INSTALLED) .venv/extra-test
	$(BIN)/python $(PYTEST)

lint: $(INSTALLED) .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/cython-lint $(filter-out %.h,$(KERNELS))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED) .venv/extra-docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

# The suite under the oldest release of each dependency that pyproject.toml allows.
test-lowest:
	rm -rf $(LOWEST) && mkdir -p $(LOWEST)
	cp -r $(SOURCES) $(LOWEST)
	$(PYTHON) -m venv $(LOWEST)/.venv
	cd $(LOWEST) && $(PYTHON) -c "import tomllib; print(*(r.replace('>=', '==') for r in tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies']), sep='\n')" > lowest.txt
	cd $(LOWEST) && $(BIN)/python -m pip install --quiet --requirement lowest.txt --editable '.[test]'
	cd $(LOWEST) && $(BIN)/python $(PYTEST)

# The suite on a bounds-checked, address-sanitised copy of the kernels. Needs GCC on Linux.
test-sanitized: $(INSTALLED) .venv/extra-test
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r $(SOURCES) $(SANITIZED)
	cd $(SANITIZED) && DD_CHECKED_BUILD=1 $(CURDIR)/$(BIN)/python setup.py -q build_ext --inplace --force
	cd $(SANITIZED) && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		$(CURDIR)/$(BIN)/python $(PYTEST)

# The suite on the loops of Arm (LANES=2) or of compilers without vector types (LANES=1).
LANES ?= 2
test-lanes: $(INSTALLED) .venv/extra-test
	rm -rf build/lanes && mkdir -p build/lanes
	cp -r $(SOURCES) build/lanes
	cd build/lanes && CPPFLAGS=-DDD_LANES=$(LANES) $(CURDIR)/$(BIN)/python setup.py -q build_ext --inplace --force
	cd build/lanes && PYTHONPATH=$$PWD $(CURDIR)/$(BIN)/python $(PYTEST)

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
