# Installs a wheel into that system's own Python, under Wine or qemu, and runs tests on it.
# TESTS=... chooses others, in pytest's words.
WINDOWS_TESTS := $(strip $(file <platforms/tests.txt))
ARM_TESTS := tests/runtime/test_programs.py tests/runtime/test_kernels.py tests/runtime/test_formats.py \
  tests/deployment/check_installed.py -k 'not minilm and not every_command'

UV_INSTALL = $(TOOLS)/packaging/bin/uv pip install --quiet --system-certs --python $(TOOLS)/packaging/bin/python \
  --python-version 3.12 --only-binary :all:
TEST_NEEDS := --requirement pyproject.toml pip pytest

# The tests, without the sources that they would import in place of the wheel.
define stage
rm -rf "$1" && mkdir -p "$1" && cp -r tests rules docs examples benchmarks pyproject.toml README.md "$1"
endef

.PHONY: bench-wheels test-platforms test-wheel install-windows test-windows test-windows-briefly test-arm

test-platforms: wheels test-wheel test-windows test-arm

WINDOWS := $(TOOLS)/windows-python
WINDOWS_WORK := $(CURDIR)/build/windows/Büro 1
WINE := $(CURDIR)/platforms/wine

$(WINDOWS)/ready: pyproject.toml $(TOOLS)/packaging/ready $(TOOLS)/windows-x86_64/ready
	rm -rf $(WINDOWS)
	$(CONDA) --prefix $(WINDOWS)/python --platform win-64 python=3.12 vc14_runtime ucrt
	rm -rf $(WINDOWS)/python/lib $(WINDOWS)/python/DLLs/_wmi.pyd  # a twin of Lib, and a module that Wine 8 cannot serve
	$(WINE) winecfg -v win10
	$(TOOLS)/windows-x86_64/bin/x86_64-w64-mingw32-gcc -shared platforms/bcryptprimitives.c \
	  -o $(WINDOWS)/wine/drive_c/windows/system32/bcryptprimitives.dll
	$(WINE) $(WINDOWS)/python/python.exe -m venv --without-pip "Z:$(WINDOWS)/Umgebung ä"
	$(UV_INSTALL) --python-platform windows --target "$(WINDOWS)/Umgebung ä/Lib/site-packages" $(TEST_NEEDS) \
	  onnxruntime-genai
	echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)  # which Wine 8 lacks' >"$(WINDOWS)/Umgebung ä/Lib/site-packages/wine.pth"
	touch $@

install-windows: wheel-windows-x86_64 $(WINDOWS)/ready
	$(WINE) python -m pip install --quiet --no-index --no-deps --no-compile --force-reinstall dist/*win_amd64.whl
	$(call stage,$(WINDOWS_WORK))

test-windows: install-windows
	$(TOOLS)/packaging/bin/hf download --quiet Xenova/all-MiniLM-L6-v2 onnx/model.onnx config.json --local-dir "$(WINDOWS_WORK)/minilm"
	cd "$(WINDOWS_WORK)" && $(WINE) python -m pytest --basetemp tmp $(or $(TESTS),$(WINDOWS_TESTS))

test-windows-briefly: install-windows
	cd "$(WINDOWS_WORK)" && $(WINE) python -m pytest --quiet --basetemp tmp tests/runtime/test_formats.py \
	  tests/test_systems.py -k 'sample_gives or in_place or waits_for_a_reader'

test-wheel: install wheels install-windows
	$(BIN)/pytest tests/deployment/check_wheel.py

bench-wheels: install install-windows library-linux-x86_64
	$(BIN)/python -m benchmarks.wheels --linux $(library.linux-x86_64) --windows $(library.windows-x86_64)

ARM := $(TOOLS)/arm-python
ARM_ROOT := $(ARM)/aarch64-conda-linux-gnu/sysroot
ARM_CPU := processor: %s\nCPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x4\nCPU part: 0xd0c\nCPU revision: 1\n\n

# Child processes start through sys.executable, so that is a script that calls qemu.
# onnxruntime crashes on the host's /proc/cpuinfo, so it gets that of the emulated CPU.
$(ARM)/ready: pyproject.toml $(TOOLS)/packaging/ready
	rm -rf $(ARM)
	$(CONDA) --prefix $(ARM) --platform linux-aarch64 python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
	printf '#!/bin/sh\nunset PYTHONDONTWRITEBYTECODE\nexec qemu-aarch64 -cpu neoverse-n1 -L %s -0 "$$0" %s "$$@"\n' \
	  $(ARM_ROOT) $(ARM)/bin/python3.12 >$(ARM)/bin/emulated
	chmod +x $(ARM)/bin/emulated
	cp $(ARM)/lib/libstdc++.so.6 $(ARM)/lib/libgcc_s.so.1 $(ARM_ROOT)/lib64
	mkdir $(ARM_ROOT)/proc && printf '$(ARM_CPU)' $$(seq 0 $$(($$(nproc --all) - 1))) >$(ARM_ROOT)/proc/cpuinfo
	$(UV_INSTALL) --python-platform aarch64-manylinux_2_28 --target $(ARM)/lib/python3.12/site-packages $(TEST_NEEDS)
	touch $@

test-arm: wheel-linux-aarch64 $(ARM)/ready
	$(ARM)/bin/emulated -m pip install --quiet --no-index --no-deps --no-compile --force-reinstall dist/*aarch64.whl
	$(call stage,build/arm)
	cd build/arm && $(ARM)/bin/emulated -m pytest $(or $(TESTS),$(ARM_TESTS))
