PYTHON ?= python3
BIN := .venv/bin

.PHONY: lint
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
