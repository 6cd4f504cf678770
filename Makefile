# Needs only Python 3.11 or later. Everything is installed inside this folder, from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
EXPORT := $(UV) export --quiet --frozen --no-dev --no-emit-project --no-header --no-annotate --no-hashes

.PHONY: install demo test lint benchmarks generated

install: .venv/.installed

demo: install
	$(BIN)/reliax demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(UV) lock --check
	$(EXPORT) | diff requirements.txt -

benchmarks: install
	$(UV) sync --frozen --inexact --all-extras --group benchmarks

generated: install
	$(EXPORT) > requirements.txt
	$(BIN)/reliax schema > docs/monitor.schema.json
	$(BIN)/reliax schema --markdown > docs/monitor-file.md
	$(BIN)/python -m reliax.reports.data_dictionary > docs/data-dictionary.md

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

.venv/.installed: uv.lock pyproject.toml | $(UV)
	$(UV) sync --frozen --inexact --all-extras --python .tools/bin/python
	touch $@
