# Every system's wheel, built on Linux. The compilers come from conda-forge, and macOS's from PyPI.
SYSTEMS := linux-x86_64 linux-aarch64 windows-x86_64 macos-arm64
HERE := linux-$(shell uname -m)
TOOLS := $(CURDIR)/build/tools
JOBS ?= $(shell nproc)

compiler.linux-x86_64 := gxx_impl_linux-64=14 sysroot_linux-64=2.17
compiler.linux-aarch64 := gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.17
compiler.windows-x86_64 := gxx_impl_win-64=13

tag.linux-x86_64 := manylinux_2_17_x86_64
tag.linux-aarch64 := manylinux_2_17_aarch64
tag.windows-x86_64 := win_amd64
tag.macos-arm64 := macosx_14_0_arm64

library.linux-x86_64 := build/libraries/linux-x86_64/libfusematch.so
library.linux-aarch64 := build/libraries/linux-aarch64/libfusematch.so
library.windows-x86_64 := build/libraries/windows-x86_64/libfusematch.dll
library.macos-arm64 := build/libraries/macos-arm64/libfusematch.dylib

# A second library lets a fused genai folder move to or from Windows. SECOND= leaves it out.
SECOND ?= yes
second = $(if $(SECOND),$(if $(filter windows-%,$1),linux-x86_64,windows-x86_64))

CONDA := micromamba create --yes --quiet --channel conda-forge

.PHONY: wheels wheel $(SYSTEMS:%=library-%) $(SYSTEMS:%=wheel-%)

wheels: $(SYSTEMS:%=wheel-%)

wheel:
	$(MAKE) wheel-$(HERE) SECOND=

.SECONDEXPANSION:
$(SYSTEMS:%=wheel-%): wheel-%: library-% $$(addprefix library-,$$(call second,$$*))
	rm -f dist/*$(tag.$*).whl
	$(TOOLS)/packaging/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/raw/$* . \
	  --config-settings 'cmake.define.FUSEMATCH_PREBUILT=$(abspath $(library.$*));$(abspath $(library.$(call second,$*)))'
	$(TOOLS)/packaging/bin/wheel tags --remove --platform-tag $(tag.$*) build/raw/$*/*.whl
	mkdir -p dist && mv build/raw/$*/*.whl dist

$(SYSTEMS:%=library-%): library-%: $(TOOLS)/%/ready $(TOOLS)/packaging/ready
	PATH=$(TOOLS)/packaging/bin:$$PATH && cmake -S . -B build/libraries/$* -G Ninja --log-level WARNING \
	  --toolchain $(CURDIR)/platforms/toolchain.cmake -DSYSTEM=$* -DTOOLS=$(TOOLS)/$* \
	  -DFUSEMATCH_WERROR=ON && cmake --build build/libraries/$* --parallel $(JOBS)

$(TOOLS)/%/ready:
	$(CONDA) --prefix $(@D) $(compiler.$*)
	touch $@

$(TOOLS)/macos-arm64/ready: $(TOOLS)/packaging/ready
	$(TOOLS)/packaging/bin/pip install --quiet --no-compile --upgrade --target $(@D) ziglang==0.17.1
	touch $@

$(TOOLS)/packaging/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile scikit-build-core wheel cmake ninja uv auditwheel huggingface-hub
	touch $@
