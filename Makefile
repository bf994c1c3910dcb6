PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: example test lint

example: $(VENV)/.installed
	$(MAKE) -s -C examples/commands BIN="$(BIN)"

test: $(VENV)/.installed-dev
	"$(BIN)/pytest" -q -n auto

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# keepmark starts once per compile, so its bytecode is made ahead, as an ordinary install does.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/pip" install -q -e ".$(if $(shell command -v cc),,[toolchain])"
	"$(BIN)/python" -m compileall -q src
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	"$(BIN)/pip" install -q -e ".[dev,toolchain]"
	touch $@
