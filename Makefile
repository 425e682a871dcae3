# Each target first installs charlm, editable and with its development tools, in .venv.
# `make PYTHON=...` names the Python to make it with. Otherwise the first of these that is new enough is taken.
PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11 python3.15 python
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO_MODEL := checkpoints/demo.safetensors
IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null

.PHONY: demo test docs wasm install

demo: install
	$(BIN)/charlm train corpora/names.txt --output $(DEMO_MODEL) --overwrite
	$(BIN)/charlm sample --model $(DEMO_MODEL) --temperature 0.8 --novel
	$(BIN)/charlm score --model $(DEMO_MODEL) --tokens emma marlena xqzt

test: install
	$(BIN)/python -m pytest -n auto

docs: install
	$(BIN)/python docs/generate_cli.py
	$(BIN)/python docs/generate_keywords.py

# Exports embed core.wasm, which is committed so that users need no compiler for it. Rebuild it after changing the C.
wasm: install
	$(BIN)/python -m pip install --quiet --editable '.[ci]'
	$(BIN)/python .ci/platforms.py wasm --update

install: $(INSTALLED)

# Installing compiles the kernels, so a change to their source installs again.
# A .venv of an old Python, or a half-made one, is made afresh. The pinned torch is used only where it has a wheel.
$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard charlm/layers/csrc/*)
	@test -x $(BIN)/pip && $(BIN)/python $(IS_NEW_ENOUGH) && exit; \
	for python in $(PYTHON); do \
		if $$python $(IS_NEW_ENOUGH); then echo "$$python -m venv --clear .venv"; exec $$python -m venv --clear .venv; fi; \
	done; \
	echo "charlm needs Python 3.11 or newer, and found none. Install one, or name it: make PYTHON=/path/to/python" >&2; \
	exit 1
	@$(BIN)/python -m pip install --quiet --no-deps --only-binary :all: --constraint constraints.txt torch 2>/dev/null || \
		echo "The torch of constraints.txt is not to be had here, so pip will choose one. Intel Macs have none that is new enough."
	$(BIN)/python -m pip install --editable '.[dev]'
	@# The tests use this decoder, whose own requirements would take NumPy back to version 1.
	$(BIN)/python -m pip install --quiet --no-deps pyctcdecode
	touch $@
