PYTHON ?= python3
BIN := .venv/bin
OLDEST_TRITON := .venv/oldest-triton
export ARM ?= $(CURDIR)/build/arm
OLDEST ?= build/oldest

.PHONY: demo check test lint docs bench results gpu-check gpu-report arm oldest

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

# The CPU kernels' tests and the README's example on aarch64. It needs Debian's qemu-user-static
# and mmdebstrap.
arm: $(ARM)/installed
	$(CURDIR)/tests/arm_python.sh -m pytest -q -rf -m "not slow and not huge" -k "not interpreter" \
		tests/kernels --ignore tests/kernels/test_triton.py $(FLAGS)
	$(CURDIR)/tests/arm_python.sh -m allin_fast transfer --nodes examples/customers.csv \
		--edges examples/payments.csv --label plan --out $(ARM)/run --overwrite

$(ARM)/installed: pyproject.toml | .venv/installed
	mkdir -p $(ARM)
	test -d $(ARM)/root || mmdebstrap --variant=extract --arch=arm64 \
		--include=python3,libgomp1,libstdc++6 bookworm $(ARM)/root
	sh tests/arm_cpu.sh
	$(BIN)/uv pip install -q --python-platform aarch64-manylinux_2_28 --python-version 3.11 \
		--target $(ARM)/packages -r pyproject.toml pytest
	touch $@

# The quick tests, with each dependency at its floor in pyproject.toml.
oldest: .venv/installed
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install -q --python $(OLDEST) --resolution lowest-direct -e .
	$(BIN)/uv pip install -q --python $(OLDEST) pytest pytest-xdist polars
	$(OLDEST)/bin/pytest -n 2 -q -rf -m "not slow and not huge" \
		--ignore tests/test_site.py --ignore tests/test_manual.py $(FLAGS)

.venv/installed: pyproject.toml setup.py
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

# The floor in pyproject.toml. Triton has wheels only for Linux.
$(OLDEST_TRITON): | .venv/installed
	test "$$(uname)" != Linux || $(BIN)/python -m pip install --no-deps --target $@ triton==3.6.0
