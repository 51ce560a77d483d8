PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test bench lint rays wheelhouse dist test-systemd

run: .venv/installed
	$(BIN)/remora agent $(ARGS)

test: rays wheelhouse
	tests/isolated $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

bench: rays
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

rays: .venv/installed-dev
	tests/install-rays

wheelhouse: .venv/installed-dev
	tests/fill-wheelhouse

.venv/installed: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The long fault run. For another: make soak ARGS='--seed 2 --store gcs'
.PHONY: soak
soak: rays
	PYTHONPATH=tests tests/isolated $(BIN)/python -m soak $(ARGS)
