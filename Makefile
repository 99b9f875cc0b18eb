PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench gpu

install: .venv/installed

.venv/installed: pyproject.toml $(wildcard src/stoker/media/c/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python run.py dataset=ucf101

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

.venv/benchmarks: .venv/installed
	$(BIN)/python -m pip install --editable ".[benchmarks]"
	touch $@

bench: .venv/benchmarks
	$(BIN)/python -m benchmarks --docs docs $(ARGS)

gpu: install
	$(if $(shell $(BIN)/python -c 'import torch; print("yes" * torch.cuda.is_available())' 2>/dev/null),,\
		$(error make gpu needs a CUDA device, and torch finds none))
	$(BIN)/python -m pytest tests/engine/test_cuda.py
	$(BIN)/python -m benchmarks.waiting --device cuda $(ARGS)
