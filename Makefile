PYTHON ?= python3

.PHONY: run test lint

run: .venv/run/installed
	@.venv/run/bin/runfare refresh

test: .venv/dev/installed
	RUNFARE_OFFLINE=1 .venv/dev/bin/pytest --numprocesses auto

lint: .venv/dev/installed
	.venv/dev/bin/ruff check .
	.venv/dev/bin/ruff format --check .
	.venv/dev/bin/mypy
	.venv/dev/bin/lint-imports

.venv/run/installed: pyproject.toml
	$(PYTHON) -m venv .venv/run
	.venv/run/bin/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv/dev
	.venv/dev/bin/pip install --quiet --disable-pip-version-check --editable '.[test,lint,fit,tokenizers,apprise,mcp]'
	@touch $@
