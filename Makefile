# Every target sets up its own environment. PYTHON is any Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?= -m "not long and not marketing"

.PHONY: env demo test test-long test-marketing lint docs wheel constraints

env: $(VENV)/ready

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[test,dev]"
	touch $@

demo: env
	$(BIN)/python examples/demo.py

test: env
	$(BIN)/pytest -n 2 --dist loadfile $(TESTS)

test-long: env
	$(BIN)/pytest -n 2 --dist loadfile -m long

# PyMC-Marketing may hold PyMC back, so run this last. The next `make env` restores the versions.
test-marketing: env
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[marketing]"
	rm $(VENV)/ready
	$(BIN)/pytest -m marketing tests/models/test_marketing.py tests/project/test_examples.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: env
	$(BIN)/mkdocs build --strict

# Runs the README's example on a built wheel, outside the checkout, with warnings as errors.
wheel: env
	$(BIN)/python tests/wheel_check.py

# Needs uv. One file pins both library generations.
constraints:
	uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--extra test --extra dev pyproject.toml -o constraints.txt
