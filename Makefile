PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

NEWEST := $(abspath .toolchains)

.PHONY: example test test-newest lint

example: $(VENV)/.installed
	$(MAKE) -s -C examples/commands BIN="$(BIN)"

test: $(VENV)/.installed-dev
	"$(BIN)/pytest" -q -n auto

# Needs micromamba. conda-forge's GCC cannot drive gold or mold 2.40, so each tool has a run of its own.
# Of the cases left out by name, two need those linkers, and GCC 16 refuses to compile the third.
OTHER_TOOLS := gold or mold or lld or clang or cm- or arm or avr or coff or mingw or macho
test-newest: $(VENV)/.installed-dev $(NEWEST)/gnu $(NEWEST)/mold $(NEWEST)/apple
	PATH="$(NEWEST)/gnu/bin:$$PATH" "$(BIN)/pytest" -q -n auto tests/test_cases.py tests/link/test_*.py \
	    -k 'not ($(OTHER_TOOLS) or first-weak-wins or lto-asm-only or template-section)'
	PATH="$(NEWEST)/mold/bin:$$PATH" "$(BIN)/pytest" -q -n auto tests/test_cases.py tests/link/test_*.py \
	    -k 'mold or first-weak-wins'
	APPLE_LD="$(NEWEST)/apple/bin/arm64-apple-darwin20.0.0-ld" COMPILER_PATH="$(abspath tests/apple)" \
	    "$(BIN)/pytest" -q -n auto tests/test_cases.py tests/link/macho/test_dead_strip.py \
	    -k 'macho- or generated or atoms or unwind or command_line or loaded_first'

$(NEWEST)/gnu: PACKAGES := gcc=16 gxx=16 binutils=2.46
$(NEWEST)/mold: PACKAGES := mold=2.40
$(NEWEST)/apple: PACKAGES := ld64_osx-arm64=956
$(NEWEST)/%:
	micromamba create -y -q -p "$@" -c conda-forge $(PACKAGES)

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
