"""Does verification tell a model in a lower precision from one that differs by a planted fault?"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import matcher
from benchmarks.paths import ROOT
from benchmarks.report import table
from matcher.runtime.runner import cpu_session, quiet_options

TELLING = 0.05  # the RMS change of a group's result, from which a fault must be caught
_Change = Callable[[Any, np.random.Generator], Any]
_OF_MATRICES: dict[str, _Change] = {
    "a weight times 1.08": lambda w, random: w * 1.08,
    "a weight times 1.5": lambda w, random: w * 1.5,
    "noise on a weight": lambda w, random: w + 0.2 * w.std() * random.standard_normal(w.shape),
    "a column of zeros": lambda w, random: w * (np.arange(w.shape[1]) != random.integers(w.shape[1])),
    "two rows swapped": lambda w, random: w[[1, 0, *range(2, len(w))]],
}
_OF_VECTORS: dict[str, _Change] = {
    "a dropped bias": lambda b, random: b * 0 if abs(b.mean()) < b.std() else b,
    "a bias or gain times 1.1": lambda b, random: b * 1.1,
}
_OTHER_OP = {"Erf": "Sign", "Gelu": "Relu", "Relu": "Softplus", "Sigmoid": "HardSigmoid", "Tanh": "Softsign"}


def mutants(model: onnx.ModelProto, seed: int) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Each kind of fault in turn, at a random place, for ever."""
    random = np.random.default_rng(seed)
    kinds = [*_OF_MATRICES, *_OF_VECTORS, "another activation"]
    for kind in itertools.islice(itertools.cycle(kinds), seed % len(kinds), None):
        mutant = onnx.ModelProto.FromString(model.SerializeToString())
        if change := (_OF_MATRICES | _OF_VECTORS).get(kind):
            rank = 2 if kind in _OF_MATRICES else 1
            floats = (t for t in mutant.graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
            if tensors := [t for t in floats if len(t.dims) == rank and min(t.dims) > 2]:
                tensor = tensors[random.integers(len(tensors))]
                changed = change(numpy_helper.to_array(tensor), random).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
        elif nodes := [node for node in mutant.graph.node if node.op_type in _OTHER_OP]:
            node = nodes[random.integers(len(nodes))]
            node.op_type = _OTHER_OP[node.op_type]
            del node.attribute[:]
        yield kind, mutant


def telling_mutants(path: Path, seed: int) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Those that move the first group that they reach by `TELLING`."""
    model, feeds = onnx.load(path), dict(np.load(path.with_suffix(".inputs.npz")))
    names = {name for group in matcher.match(path).groups for name in group.outputs}
    names_in_order = [name for node in model.graph.node for name in node.output if name in names]

    def results(model: onnx.ModelProto) -> list[Any]:
        probed = onnx.ModelProto.FromString(model.SerializeToString())
        del probed.graph.output[:]
        probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names_in_order)
        return list(cpu_session(probed.SerializeToString(), quiet_options(False, 1)).run(None, feeds))

    expected = results(model)
    for kind, mutant in itertools.islice(mutants(model, seed), 100):
        pairs = zip(results(mutant), expected, strict=True)
        moves = (np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs)
        if next((move for move in moves if move > 1e-4), 0) >= TELLING:
            yield kind, mutant


def verdicts(path: Path, precision: str, count: int, seed: int) -> Iterator[tuple[str, str]]:
    """First that of the sound file. It is then held against each mutant, which spares fusing them all."""
    with tempfile.TemporaryDirectory() as folder:
        matcher.fuse(path, fused := Path(folder, "fused.onnx"), precision=precision, verify=False)
        yield "sound", matcher.verify(path, fused).status
        for kind, mutant in itertools.islice(telling_mutants(path, seed), count):
            yield kind, matcher.verify(mutant, fused).status


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wrong_models", description=__doc__)
    parser.add_argument("--mutants", type=int, default=3, help="for each model and precision")
    count = parser.parse_args().mutants
    zoo = sorted((ROOT / "tests/data/zoo").glob("*.onnx"))
    floats = [path for path in zoo if not path.stem.endswith(("int8", "float16"))]
    tried, right = Counter[str](), Counter[str]()
    for seed, (path, precision) in enumerate(itertools.product(floats, ("bfloat16", "int8", "int4"))):
        for kind, status in verdicts(path, precision, count, seed):
            tried[kind] += 1
            right[kind] += (is_right := status == ("agreed" if kind == "sound" else "differs"))
            if not is_right:
                print(f"{path.name} in {precision}, {kind}: {status}", file=sys.stderr)
    print(table(["Model", "Tried", "Right verdicts"], [(k, str(n), str(right[k])) for k, n in tried.items()]))
    return int(right != tried)


if __name__ == "__main__":
    sys.exit(main())
