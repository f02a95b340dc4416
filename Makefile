PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench results

demo: .venv/installed
	$(BIN)/allin-fast demo

test: .venv/installed
	$(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/pytest bench/ --benchmark-only

# make results NAME=h100-tf32 FLAGS=--tf32
results: test
	$(BIN)/pytest bench/ --benchmark-only --full --benchmark-json .benchmarks.json $(FLAGS)
	$(BIN)/python bench/report.py .benchmarks.json docs/results/$(or $(NAME),mine).md

.venv/installed: pyproject.toml setup.py
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
