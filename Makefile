PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs picture benchmark scoreboard

demo: .venv/ready
	$(BIN)/gpuwheel build examples/rmsnorm

test: .venv/ready
	$(BIN)/pytest -n auto $(TEST_FLAGS)

test-slow: .venv/ready
	$(BIN)/pytest -m slow

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

benchmark: .venv/ready
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group benchmark
	$(BIN)/python benchmarks/run.py $(ROWS)
	$(BIN)/python benchmarks/chart.py
	$(BIN)/python benchmarks/targets.py

scoreboard: .venv/ready
	$(BIN)/python scripts/scoreboard/run.py $(ARGS)

docs: .venv/ready
	$(BIN)/python scripts/write_reference.py

picture: .venv/ready
	$(BIN)/python scripts/draw_build.py

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group dev
	touch $@
