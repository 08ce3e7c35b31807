"""The wheels in dist/, as users get them. `make test-wheel` builds them and runs this."""

import os
import re
import sys
import tomllib
import zipfile

import pytest

from tests.native.toolchain import run, tool
from tests.support import ROOT

TOOLS = ROOT / "build/tools"
X86 = "amx avx512bf16 avx512vnni avx512 avxvnni avx2 portable"
# A wheel's tag, its own library, that library's format and its instruction sets.
WHEELS = {
    "manylinux_2_17_x86_64": ("libfusematch.so", "elf64-x86-64", X86),
    "manylinux_2_17_aarch64": ("libfusematch.so", "elf64-littleaarch64", "neondot neon portable"),
    "win_amd64": ("libfusematch.dll", "COFF-x86-64", X86),
    "macosx_14_0_arm64": ("libfusematch.dylib", "Mach-O arm64", "neondot neon portable"),
}
LINUX, ARM, WINDOWS, MACOS = WHEELS
EXPORTS = {"RegisterCustomOps", "fusematch_instruction_sets", "fusematch_watch_plans"}
LOADER = """
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>
int main(int count, char** words) {
  void* library = dlopen(words[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  const char* (*names)() = dlsym(library, "fusematch_instruction_sets");
  printf("%s: %s", gnu_get_libc_version(), names());
}
"""


def wheel(tag):
    [path] = ROOT.glob(f"dist/*-py3-none-{tag}.whl")
    return path


@pytest.fixture
def library(tmp_path):
    return lambda tag: zipfile.ZipFile(wheel(tag)).extract(f"matcher/runtime/{WHEELS[tag][0]}", tmp_path)


def llvm(name, *arguments):
    return run(tool(f"llvm-{name}"), *arguments)


@pytest.mark.parametrize("tag", WHEELS)
def test_a_wheel_is_small_and_holds_the_rules_and_every_instruction_set(tag, library):
    archive = zipfile.ZipFile(wheel(tag))
    [description] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("/WHEEL"))
    assert re.findall(r"Tag: (\S+)", description) == [f"py3-none-{tag}"]
    assert wheel(tag).stat().st_size < 10**7
    assert any(name.startswith("matcher/rules/lowering/") for name in archive.namelist())
    name, form, sets = WHEELS[tag]
    assert f"Format: {form}" in llvm("readobj", library(tag))
    assert all(f"{each}\0".encode() in archive.read(f"matcher/runtime/{name}") for each in sets.split())


@pytest.mark.parametrize("tag", [LINUX, ARM])
def test_a_linux_library_needs_only_an_old_glibc(tag, library):
    assert (
        tag in run(TOOLS / "packaging/bin/auditwheel", "show", wheel(tag)).partition("platform tag")[2][:60]
    )
    assert not re.search(r"libstdc\+\+|libgcc|RPATH|RUNPATH", llvm("readelf", "--dynamic", library(tag)))


def test_the_library_loads_on_an_old_glibc_and_asks_any_vendors_cpu_for_its_features(library, tmp_path):
    [compiler], [linker] = (
        TOOLS.glob(f"linux-x86_64/{path}") for path in ("bin/*-gcc", "*/sysroot/lib64/ld-linux*")
    )
    run(compiler, "-x", "c", "-", "-ldl", "-o", tmp_path / "load", input=LOADER)
    load = linker, "--inhibit-cache", "--library-path", linker.parent, tmp_path / "load", library(LINUX)
    for cpu, sets in [("Dhyana", "avx2, portable"), ("Haswell,-xsave", "portable"), ("Nehalem", "portable")]:
        assert run(tool("qemu-x86_64"), "-cpu", cpu, *load).startswith(f"2.17: {sets}")


def test_the_windows_library_needs_only_the_systems_own(library):
    path = library(WINDOWS)
    assert set(re.findall(r"Name: (\w+)", llvm("readobj", "--coff-exports", path))) == EXPORTS
    needed = re.findall(r"Name: (\S+)", llvm("readobj", "--coff-imports", path))
    assert needed and all(re.match(r"KERNEL32|api-ms-win-crt-", name) for name in needed), needed


def test_the_windows_library_assumes_no_alignment_that_its_stack_lacks(library):
    code = llvm("objdump", "--disassemble", "--no-show-raw-insn", library(WINDOWS))
    assert "%zmm" in code and not re.findall(r"vmov(?:ap[sd]|dqa\d*)\s.*(?:\(.*%[yz]mm|%[yz]mm.*\().*", code)


def test_the_macos_library_is_signed_and_needs_only_the_systems_own(library):
    path = library(MACOS)
    exported = llvm("nm", "--defined-only", "--extern-only", "-j", path).split()
    # The others are the linker's own, and libc++'s new and delete.
    assert {name[1:] for name in exported if not re.match(r"__Z(n[aw]|d[al])|___dso|__mh", name)} == EXPORTS
    headers = llvm("objdump", "--macho", "--private-headers", path)
    assert re.findall(r"LC_LOAD_\w*DYLIB\n.*\n +name (\S+)", headers) == ["/usr/lib/libSystem.B.dylib"]
    assert "LC_CODE_SIGNATURE" in headers and "minos 14.0" in headers and "LC_RPATH" not in headers
    assert "TWOLEVEL" in headers and "dynamically looked up" not in llvm("nm", "-m", "--undefined-only", path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a program of an environment that has the Linux wheel."""
    folder = tmp_path_factory.mktemp("installed")
    environment = {key: text for key, text in os.environ.items() if key != "PYTHONPATH"}

    def call(program, *arguments):
        return run(folder / "venv/bin" / program, *arguments, cwd=folder, env=environment)

    run(sys.executable, "-m", "venv", folder / "venv")
    call("pip", "install", "--no-compile", wheel(LINUX), "onnxruntime-genai")
    return call


def test_a_genai_folder_moves_between_linux_and_windows(installed, tmp_path):
    def windows(*arguments):
        return run(ROOT / "platforms/wine", "python", *arguments, input="", errors="replace")

    def linux(*arguments):
        return installed("python", *arguments)

    original, generate = ROOT / "tests/data/folders/onnxruntime-genai", ROOT / "tests/deployment/generate.py"
    tokens = linux(generate, original).splitlines()[-1].partition(" natively")[0]
    for maker in (linux, windows):
        maker("-P", "-m", "matcher.cli", "fuse", original, "-o", fused := tmp_path / maker.__name__)
        for user in (linux, windows):
            assert user(generate, fused).splitlines()[-1] == f"{tokens} natively"


def test_it_fuses_and_runs_on_the_newest_and_the_oldest_onnxruntime(installed):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [oldest] = (each.replace(">=", "==") for each in declared if each.startswith("onnxruntime"))
    for requirement in ("onnxruntime", oldest):
        installed("pip", "install", "--no-compile", requirement)
        installed("python", ROOT / "examples/tiny_transformer.py", "model.onnx")
        installed("match", "fuse", "model.onnx", "-o", "fused.onnx")
        assert "Agrees" in installed("match", "verify", "model.onnx", "fused.onnx")
    assert "/venv/" in installed("python", "-c", "import matcher; print(matcher.library_path())")
