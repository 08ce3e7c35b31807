# Each target installs what it needs into .venv. That takes Python 3.11+ and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find matcher/native -type f)

.PHONY: demo test lint install wheel test-wheel test-clients clean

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

# A manylinux wheel in dist/. It takes micromamba, for a compiler that links against glibc 2.17.
wheel: build/toolchain build/packaging
	rm -rf build/raw dist
	CXX=$(CURDIR)/build/toolchain/bin/g++ build/packaging/bin/pip wheel --quiet --no-deps --wheel-dir build/raw \
	  --config-settings build-dir=build/portable .
	PATH=$(CURDIR)/build/packaging/bin:$$PATH auditwheel repair --wheel-dir dist build/raw/*.whl

build/toolchain:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge gxx=12 \
	  sysroot_linux-$(subst x86_,,$(shell uname -m))=2.17

build/packaging:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet auditwheel patchelf

test-wheel: install wheel
	$(BIN)/pytest tests/deployment/check_wheel.py

# optimum and the like hold transformers and huggingface-hub back, so they have an environment of their own.
test-clients: install build/clients
	FUSEMATCH_CLIENTS_PYTHON=build/clients/bin/python $(BIN)/pytest tests/deployment/check_recipes.py

build/clients: tests/deployment/requirements.txt
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --no-compile --requirement $<
	touch $@

install: $(VENV)/installed

# Editable, so only a change to the C++ needs another build.
$(VENV)/installed: pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[test,lint]"
	touch $@

clean:
	rm -rf $(VENV) build dist
