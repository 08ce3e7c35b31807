# Each target installs what it needs into .venv. That takes Python 3.11+ and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find matcher/native -type f)

.PHONY: demo test lint install test-clients clean

demo: install
	$(BIN)/python examples/tiny_transformer.py build/demo/model.onnx
	$(BIN)/match --rules rules/ build/demo/model.onnx --format summary
	$(BIN)/match fuse build/demo/model.onnx -o build/demo/fused.onnx
	$(BIN)/match verify build/demo/model.onnx build/demo/fused.onnx
	$(BIN)/match bench build/demo/model.onnx

test: install
	$(BIN)/pytest -n auto --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/match fmt --check rules rules/policies rules/lowering

include platforms/wheels.mk platforms/emulation.mk

# optimum and the like hold transformers and huggingface-hub back, so they have an environment of their own.
test-clients: install build/clients
	FUSEMATCH_CLIENTS_PYTHON=build/clients/bin/python $(BIN)/pytest tests/deployment/check_recipes.py

build/clients: tests/deployment/requirements.txt
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --no-compile --requirement $<
	touch $@

# The onnxruntime wheel has no headers.
build/onnxruntime:
	$(CONDA) --prefix $(CURDIR)/$@ --no-deps 'onnxruntime-cpp=*=*cpu*'

install: $(VENV)/installed

# Editable, so only a change to the C++ needs another build.
$(VENV)/installed: pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable ".[test,lint]"
	touch $@

clean:
	rm -rf $(VENV) build dist
