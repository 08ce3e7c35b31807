"""How many seeded faults `match fuzz` and `match check` catch. Each goes into a copy of the source."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.paths import ROOT

KERNELS = "matcher/native/cpu/kernels"
STANDARD = "rules/policies/standard_ops.fuse"
_SWITCH = """#include <cstdlib>
inline bool seeded(int fault) {
  static const int active = std::atoi(std::getenv("SEEDED_FAULT"));
  return fault == active;
}
"""


@dataclass(frozen=True)
class Fault:
    """`old` becomes `new` in `file`. In C++ both are expressions. `rule` is one that runs through it."""

    kind: str
    what: str
    file: str
    old: str
    new: str
    rule: str

    @property
    def is_native(self) -> bool:
        return self.file.startswith(KERNELS)


# fmt: off
FAULTS = (
    Fault("rule", "SiLU's second spelling lacks a minus", "rules/activations.fuse",
          "Exp(-x)", "Exp(x)", "silu"),
    Fault("rule", "GELU's Erfc spelling divides by 1.41", "rules/activations.fuse",
          "Erf(-x / sqrt(2))", "Erf(-x / 1.41)", "gelu_erf"),
    Fault("rule", "TensorFlow's layer norm does not scale the mean", "rules/norms.fuse",
          "centre * factor", "centre / spread", "layer_norm"),
    Fault("rule", "one form of tanh GELU has 0.04715 for 0.044715", "rules/activations.fuse",
          "(1 + 0.044715 * x ** 2)", "(1 + 0.04715 * x ** 2)", "standard_gelu_tanh"),
    Fault("rule", "an emit forgets epsilon", STANDARD,
          "shift, axis=-1, epsilon=eps)", "shift, axis=-1)", "standard_layer_norm"),
    Fault("rule", "quick GELU has 1.72 for 1.702", "rules/activations.fuse",
          "Sigmoid(1.702 * x)", "Sigmoid(1.72 * x)", "quick_gelu"),
    Fault("guard", "an emitting rule takes any axes", STANDARD,
          "yield rms_norm(x, scale, eps, over=[-1])", "yield rms_norm(x, scale, eps, over=_)",
          "standard_rms_norm"),
    Fault("guard", "named dimensions need not agree", "matcher/engine/search/guards.py",
          "if axis != size:", "if False:", "standard_layer_norm"),
    Fault("guard", "literals match within 1%", "matcher/engine/search/operands.py",
          "_FLOAT32_TOLERANCE = 2.0**-19", "_FLOAT32_TOLERANCE = 0.01", "standard_gelu_erf"),
    Fault("guard", "a name used twice may be two values", "matcher/engine/search/operands.py",
          "left.const_value is not None and identity_of(left) == identity_of(right)", "True", "silu"),
    Fault("guard", "an initializer that can be fed is a constant", "matcher/graph/facts.py",
          "value.const_value is not None and not value.is_graph_input()", "value.const_value is not None",
          "linear"),
    Fault("guard", "outside readers of a group are overlooked", "matcher/graph/region.py",
          "not inside.issuperset(map(",
          "inside.isdisjoint(map(", "gelu_tanh"),
    Fault("guard", "a Reciprocal counts as its operand", "matcher/engine/search/terms.py",
          "else [(inputs[0], -1)]", "else [(inputs[0], 1)]", "rms_norm"),
    Fault("kernel", "a coefficient of exp is off by 0.6%", f"{KERNELS}/math.h",
          "0.166676365f", "0.167676365f", "silu"),
    Fault("kernel", "tanh GELU's cubic term is off by 1%", f"{KERNELS}/elementwise.def",
          "0.0713548163f", "0.0720683645f", "gelu_tanh"),
    Fault("kernel", "norms drop epsilon", f"{KERNELS}/rows.h",
          "sum_row(in.data + row * in.stride, out.cols, square) / count + epsilon",
          "sum_row(in.data + row * in.stride, out.cols, square) / count", "rms_norm"),
    Fault("kernel", "long sums lose one of four accumulators", f"{KERNELS}/rows.h",
          "combine(c, d)", "c", "layer_norm"),
    Fault("kernel", "softmax does not subtract the row's maximum", f"{KERNELS}/softmax.h",
          "exponentiate_row(from, to, out.cols, peaks[row])", "exponentiate_row(from, to, out.cols, 0)",
          "attention"),
    Fault("kernel", "a divisor of q or k becomes a factor", "matcher/lower/products.py",
          'y.scalar if core.op == "mul" else 1 / y.scalar', "y.scalar", "attention"),
    Fault("kernel", "Gemm ignores alpha", "matcher/lower/products.py",
          "found.alpha", "1.0", "attention"),
)
# fmt: on


def seeded_text(text: str, fault: Fault) -> str:
    """A fault in C++ is switched on at run time, so that one build serves them all."""
    new = f"(seeded({FAULTS.index(fault)}) ? {fault.new} : {fault.old})" if fault.is_native else fault.new
    changed, count = re.subn(r"\s*".join(map(re.escape, fault.old.split())), lambda _: new, text)
    if count != 1:
        raise SystemExit(f"{fault.file}: '{fault.old}' occurs {count} times, not once")
    return changed


def copy_source(folder: Path) -> None:
    for name in ("matcher", "patterns", "rules"):
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "*.dylib", "__pycache__")
        )
    shutil.copy(ROOT / "pyproject.toml", folder)
    for fault in (fault for fault in FAULTS if fault.is_native):
        path = folder / fault.file
        path.write_text(seeded_text(path.read_text(encoding="utf-8"), fault), encoding="utf-8")


def build_library(folder: Path) -> None:
    """Only the portable kernels, and unoptimized, to build quickly."""
    native = folder / "matcher/native"
    (folder / "switch.h").write_text(_SWITCH)
    sources = [path for part in ("program", "graph", "cpu", "ort") for path in native.glob(f"{part}/*.cc")]
    sources += [native / "cpu/isa/choose.cc", native / "cpu/isa/portable.cc"]
    flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-ffp-contract=off", "-DFUSEMATCH_PORTABLE"]
    name = "libfusematch.dylib" if sys.platform == "darwin" else "libfusematch.so"
    flags += [] if sys.platform == "darwin" else ["-Wl,-z,nodelete"]
    command = ["c++", *flags, "-include", folder / "switch.h", "-I", native, *sources]
    subprocess.run([*map(str, command), "-o", str(native.parent / "runtime" / name)], check=True)


@contextmanager
def planted(folder: Path, fault: Fault) -> Iterator[None]:
    path = folder / fault.file
    before = path.read_text(encoding="utf-8")
    path.write_text(before if fault.is_native else seeded_text(before, fault), encoding="utf-8")
    try:
        yield
    finally:
        path.write_text(before, encoding="utf-8")


def match(folder: Path, active: int, *arguments: str) -> tuple[bool, str]:
    """Whether the command finds a fault, and what it prints."""
    environment = os.environ | {"SEEDED_FAULT": str(active), "FUSEMATCH_ISA": "portable"}
    command = [sys.executable, "-m", "matcher.cli", *arguments]  # which imports from `folder`
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        raise SystemExit(f"match {' '.join(arguments)} ended with {done.returncode}:\n{done.stderr}")
    return done.returncode != 0, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", default="200", help="cases for each fault")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    rules = ["--rules", "rules", "--rules", STANDARD]
    fuzz = ["fuzz", *rules, "--examples", options.examples, "--seed", options.seed, "--no-shrink"]
    caught = {"fuzz": 0, "check": 0}
    with tempfile.TemporaryDirectory(prefix="fusematch-") as name:
        folder = Path(name)
        copy_source(folder)
        build_library(folder)
        print("| Kind | Fault | Rule fuzzed | Caught |\n| --- | --- | --- | --- |")
        for number, fault in enumerate(FAULTS):
            with planted(folder, fault):
                found, text = match(folder, number, *fuzz, "--rule", fault.rule)
                checked = not found and match(folder, number, "check", *rules)[0]
            verdict = "only by `match check`" if checked else "no"
            if found:
                cases = text.split()[2]
                # The same cases must pass without the fault, or this is no catch.
                if match(folder, -1, *fuzz, "--rule", fault.rule, "--examples", cases.replace(",", ""))[0]:
                    raise SystemExit(f"{fault.rule} fails without any fault")
                verdict = f"at case {cases}"
            caught["fuzz"] += found
            caught["check"] += checked
            print(f"| {fault.kind} | {fault.what} | `{fault.rule}` | {verdict} |", flush=True)
    print(f"\nOf {len(FAULTS)}, match fuzz catches {caught['fuzz']} and match check {caught['check']} more.")


if __name__ == "__main__":
    main()
