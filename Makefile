# Each target first installs charlm, editable and with its development tools, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO_MODEL := checkpoints/demo.safetensors

.PHONY: demo test docs install

demo: install
	$(BIN)/charlm train corpora/names.txt --output $(DEMO_MODEL) --overwrite
	$(BIN)/charlm sample --model $(DEMO_MODEL) --temperature 0.8 --novel
	$(BIN)/charlm score --model $(DEMO_MODEL) --tokens emma marlena xqzt

test: install
	$(BIN)/python -m pytest

docs: install
	$(BIN)/python docs/generate_cli.py

install: $(INSTALLED)

# Installing compiles the scan, so a change to its source installs again.
$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard charlm/layers/csrc/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
