PYTHON ?= python3
BIN := .venv/bin
INSTALL_PACKAGES := PYTHON='$(PYTHON)' tests/install-packages
PYTEST := tests/isolated $(BIN)/pytest --numprocesses 4

.PHONY: run test test-quick test-setup test-systemd soak bench dist lint protos
.PHONY: python-venv system-packages rays wheelhouse

run: .venv/installed
	$(BIN)/remora agent $(ARGS)

# The check comes first, so that one message names all that is missing before any long download.
test:
	@$(INSTALL_PACKAGES) --check all
	@$(MAKE) --no-print-directory --jobs 3 test-setup
	$(PYTEST) --dist loadfile --no-loadscope-reorder $(ARGS)

test-setup: system-packages rays wheelhouse

# No Ray and no browser. tests/support/quick.py chooses the tests.
test-quick:
	@$(INSTALL_PACKAGES) quick
	@$(MAKE) --no-print-directory --silent .venv/installed-dev
	$(PYTEST) --dist worksteal -p support.quick $(ARGS)

# The long fault run. For another: make soak RELEASED=0 ARGS='--seed 2 --store gcs --kinds flood'
RELEASED ?= 1
soak:
	@$(INSTALL_PACKAGES) soak
	@$(MAKE) --no-print-directory rays
	test $(RELEASED) = 0 || tests/install-released
	PYTHONPATH=tests tests/isolated $(BIN)/python -m soak --released $(RELEASED) $(ARGS)

bench: rays wheelhouse
	@$(INSTALL_PACKAGES) bench
	tests/install-released
	tests/install-hyperqueue
	tests/isolated $(BIN)/python -m benchmarks $(ARGS)

test-systemd: dist wheelhouse
	tests/systemd/run dist/*.whl dist/*.deb

dist: .venv/installed-dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	packaging/build-deb dist/*.whl dist

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# After a change to a .proto file. The results are committed, so an install needs no compiler.
protos: .venv/installed-dev
	$(BIN)/python tests/support/protos.py

python-venv:
	@$(INSTALL_PACKAGES) venv

# After python-venv, because only one apt can run at a time.
system-packages: python-venv
	@$(INSTALL_PACKAGES) all

rays: .venv/installed-dev
	tests/install-rays

wheelhouse: .venv/installed-dev
	tests/fill-wheelhouse

.venv/installed: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg | python-venv
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/installed $@
