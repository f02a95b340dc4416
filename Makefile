PYTHON ?= python3
BIN := .venv/bin
OLDEST_TRITON := .venv/oldest-triton

.PHONY: demo check test lint docs bench results gpu-check gpu-report

demo: .venv/installed
	$(BIN)/allin-fast demo

check: lint
	$(BIN)/pytest -n 2 -q -rf -m "not slow and not huge"

test: .venv/installed $(OLDEST_TRITON)
	$(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed
	$(BIN)/mkdocs build

bench: .venv/installed
	$(BIN)/pytest bench/ --benchmark-only

# make results NAME=my-cpu
results: test
	$(BIN)/pytest bench/ --benchmark-only --full --benchmark-json .benchmarks.json $(FLAGS)
	$(BIN)/python bench/report.py .benchmarks.json docs/results/$(or $(NAME),mine).md

# With the machine's own Python, and no network. WHEELS is a folder of those that it lacks.
gpu-check:
	$(if $(WHEELS),$(PYTHON) -m pip install -q --no-index --no-deps --upgrade --target build/wheels $(WHEELS)/*.whl)
	PYTHONPATH=$(CURDIR):$(CURDIR)/kernels:$(CURDIR)/build/wheels $(PYTHON) bench/gpu_check.py $(FLAGS)

gpu-report: .venv/installed $(OLDEST_TRITON)
	$(BIN)/python tests/gpu_report.py

.venv/installed: pyproject.toml setup.py
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

# The floor in pyproject.toml. Triton has wheels only for Linux.
$(OLDEST_TRITON): | .venv/installed
	test "$$(uname)" != Linux || $(BIN)/python -m pip install --no-deps --target $@ triton==3.6.0
