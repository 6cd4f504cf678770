# Needs only Python 3.11 or later. Everything is installed inside this folder, from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
EXPORT := $(UV) export --quiet --frozen --no-dev --no-emit-project --no-header --no-annotate --no-hashes
OLDEST := .tools/oldest
OLDEST_TESTS := $(addprefix tests/orchestration/test_,fab.py dag_runs.py dag_files.py approval.py) \
	tests/formats tests/test_api.py tests/scoring/test_routes.py tests/alerts/test_channels.py

.PHONY: install demo test oldest lint benchmarks generated

install: .venv/.installed

demo: install
	$(BIN)/reliax demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

# The DAGs and the core, on the oldest libraries that pyproject.toml allows.
oldest: | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python $(OLDEST)
	$(UV) pip install --quiet --python $(OLDEST) --requirements .ci/oldest.txt --editable .
	$(OLDEST)/bin/pytest --numprocesses 2 --dist loadfile -k 'not postgresql' $(OLDEST_TESTS)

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
	$(UV) pip compile pyproject.toml .ci/oldest.in --quiet --resolution lowest-direct --python-version 3.11 \
		--no-header --no-annotate --output-file .ci/oldest.txt
	$(BIN)/reliax schema > docs/monitor.schema.json
	$(BIN)/reliax schema --markdown > docs/monitor-file.md
	$(BIN)/python -m reliax.reports.data_dictionary > docs/data-dictionary.md

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

.venv/.installed: uv.lock pyproject.toml | $(UV)
	$(UV) sync --frozen --inexact --all-extras --python .tools/bin/python
	touch $@
