"""The share of unsound mutants of the shipped rules that `match fuzz` catches.

A mutant is unsound if there is a model on which it changes what stock onnxruntime computes, and the rule
itself does not. That verdict shares the generator of graphs with the fuzzer, and nothing else: not its
cases, inputs, reference or tolerance.
"""

import argparse
import json
import random
import runpy
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from benchmarks.mutants import KINDS, Mutant, alone, mutants
from benchmarks.paths import ROOT
from matcher import fuzz
from matcher.export.fusion import fuse_groups
from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.graphs.formula import DiscardError
from matcher.fuzz.instances.cases import Kind, draw_trials
from matcher.fuzz.instances.scheduler import Scheduler
from matcher.fuzz.values.boundaries import parts_of
from matcher.graph.facts import Array
from matcher.load import load
from matcher.ops.sampling.choices import Choices
from matcher.rewrite.analysis import analyse
from patterns import Rule
from patterns import pattern as p
from patterns.errors import FusematchError

Records = dict[tuple[str, str], dict[str, Any]]  # by rule and change

_RULE_CASES, _MUTANT_CASES = 30, 12  # of the verdict; each case is an instance and a near miss
_TOLERANCE = 0.01  # of the largest element


@dataclass
class Witness:
    model: onnx.ModelProto
    drawn: dict[str, Array]
    _verdicts: dict[bytes, bool] = field(default_factory=dict)

    @cached_property
    def runs(self) -> list[tuple[dict[str, Array], list[Array]]]:
        """On normal and on small whole inputs. None if onnxruntime does not run the model."""
        random, session = np.random.default_rng(1), Session(self.model)
        feeds = [
            {
                name: np.asarray(draw(array.shape), array.dtype) if array.dtype.kind == "f" else array
                for name, array in self.drawn.items()
            }
            for draw in (
                lambda shape: random.normal(0, 2, shape),
                lambda shape: random.integers(-4, 5, shape),
            )
        ]
        with suppress(CannotRunError):
            return [(given, session.run(given)) for given in feeds]
        return []

    def is_changed_by(self, rule: Rule) -> bool:
        try:
            analysis = analyse(load(self.model), [rule])
            if not (analysis.groups or analysis.rewrites) or not self.runs:
                return False
            fused = ir.to_proto(fuse_groups(analysis, inline=True))
        except FusematchError:  # it rewrites for ever, which is an error and no wrong result
            return False
        if (key := fused.SerializeToString()) not in self._verdicts:
            self._verdicts[key] = self._differs_from(Session(fused))
        return self._verdicts[key]

    def _differs_from(self, session: Session) -> bool:
        try:
            return any(any(map(_differ, old, session.run(given))) for given, old in self.runs)
        except CannotRunError as error:
            return not error.lacks_kernel


def _differ(old: Array, new: Array) -> bool:
    scale = np.abs(old[np.isfinite(old)].astype(float)).max(initial=0)
    return old.shape != new.shape or not np.allclose(
        old, new, rtol=0, atol=_TOLERANCE * scale + 1e-4, equal_nan=True
    )


@cache
def _stored() -> list[Witness]:
    """The models of the tests, which no generator made."""
    cases = runpy.run_path(str(ROOT / "tests/data/rewrites/build.py"))["CASES"]

    def zeros(value: onnx.ValueInfoProto) -> Array:
        declared = value.type.tensor_type
        shape = [axis.dim_value for axis in declared.shape.dim]
        return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))

    return [
        Witness(model, {value.name: zeros(value) for value in model.graph.input})
        for model, _ in cases.values()
    ]


def _generated(rule: Rule, count: int) -> Iterator[Witness]:
    """Half lie on the true side of the conditions. The others are drawn with no guidance."""
    source = random.Random(f"verdict {rule.name}")
    scheduler = Scheduler(rule, source, typical=True, opset=None)
    for turn in range(count):
        with suppress(DiscardError):
            choices = Choices(source.randrange, None if turn % 2 else scheduler.next_trace(), typical=True)
            trials = draw_trials(rule, choices)
            yield from (
                Witness(trial.model, dict(trial.feeds)) for trial in trials if trial.kind != Kind.claim
            )


class Subject:
    def __init__(self, rule: Rule, folder: Path) -> None:
        self.rule, self.text, self._path = rule, alone(rule.name, rule.span.source), folder / "mutant.fuse"
        ops = {part.op for part in parts_of(rule.roots) if isinstance(part, p.Op)}
        stored = [witness for witness in _stored() if witness.model.graph.node[-1].op_type in ops]
        self._witnesses = tee(chain(stored, _generated(rule, _RULE_CASES)))[0]  # made once, as far as needed

    def loaded(self, text: str) -> Rule | None:
        self._path.write_text(text, encoding="utf-8")
        with suppress(FusematchError):
            return next(rule for rule in fuzz.load_rules(self._path) if rule.name == self.rule.name)
        return None

    def is_unsound(self, mutant: Rule) -> bool:
        return any(
            witness.is_changed_by(mutant) and not witness.is_changed_by(self.rule)
            for witnesses in (copy(self._witnesses), _generated(mutant, _MUTANT_CASES))
            for witness in witnesses
        )


def claiming_rules(given: list[Path] | None) -> list[Rule]:
    """The others cannot be unsound, since their groups run the ops that they matched."""
    files = given or [ROOT / "rules", *sorted((ROOT / "rules/policies").glob("*.fuse"))]
    return [
        rule
        for file in files
        for rule in fuzz.load_rules(file)
        if rule.replacements or any(" ~ " in line for line in rule.span.text.splitlines())
    ]


def sampled(subject: Subject, sample: int) -> Iterator[tuple[Mutant, Rule]]:
    """The mutants that load, with the kinds in turn."""
    everyone, source = mutants(subject.text), random.Random(f"{sample} {subject.rule.name}")
    source.shuffle(everyone)

    def of(kind: str) -> Iterator[tuple[Mutant, Rule]]:
        for mutant in everyone:
            if mutant.kind == kind and (rule := subject.loaded(mutant.applied(subject.text))):
                yield mutant, rule

    queues = deque(map(of, source.sample(KINDS, len(KINDS))))
    while queues:
        if found := next(queue := queues.popleft(), None):
            queues.append(queue)
            yield found


def measure(subject: Subject, options: argparse.Namespace, earlier: Records) -> Iterator[dict[str, Any]]:
    for mutant, rule in islice(sampled(subject, options.sample), options.each):
        known = earlier.get((rule.name, change := mutant.described(subject.text)))
        if known and not (options.again and known["unsound"]):
            continue
        unsound = bool(known) or subject.is_unsound(rule)
        record = {"rule": rule.name, "kind": mutant.kind, "change": change, "unsound": unsound}
        if unsound:
            outcome = fuzz.fuzz_rule(rule, options.examples, options.seed, shrink=False)
            why = outcome.violation.headline if outcome.violation else outcome.untested
            record |= {"caught": not outcome.passed, "cases": outcome.cases, "why": why}
        yield record


def report(records: list[dict[str, Any]]) -> None:
    print("| Change | Mutants | Unsound | Caught |\n| --- | --- | --- | --- |")
    for kind in (*KINDS, "all"):
        chosen = [record for record in records if kind in (record["kind"], "all")]
        unsound, caught = (sum(record.get(key, False) for record in chosen) for key in ("unsound", "caught"))
        print(f"| {kind} | {len(chosen)} | {unsound} | {caught} |")
    cases = sorted(record["cases"] for record in records if record.get("caught"))
    print(f"\nRules: {len({record['rule'] for record in records})}")
    if cases:
        print(f"Cases until a catch: {cases[len(cases) // 2]} at the median, {cases[-1]} at most")
    reasons = Counter(
        record["why"].partition(":")[0].rpartition(", ")[2] for record in records if record.get("caught")
    )
    print(*(f"{count:5} {why}" for why, count in reasons.most_common()), sep="\n")
    for record in records:
        if record["unsound"] and not record["caught"]:
            print(f"missed: {record['rule']}: {record['change']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a file of results, from which a run resumes")
    parser.add_argument("--each", type=int, default=4, help="mutants for each rule")
    parser.add_argument("--sample", type=int, default=0, help="chooses the mutants")
    parser.add_argument("--rules", type=Path, action="append", help="this file, not the shipped ones")
    parser.add_argument("--rule", action="append", help="only this rule")
    parser.add_argument("--again", action="store_true", help="keep the log's verdicts, and fuzz anew")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.log.touch()
    logged = map(json.loads, options.log.read_text(encoding="utf-8").splitlines())
    records: Records = {(record["rule"], record["change"]): record for record in logged}
    with tempfile.TemporaryDirectory(prefix="fusematch-") as folder, np.errstate(all="ignore"):
        for rule in claiming_rules(options.rules):
            if options.rule and rule.name not in options.rule:
                continue
            for record in measure(Subject(rule, Path(folder)), options, records):
                records[record["rule"], record["change"]] = record
                with options.log.open("a", encoding="utf-8") as log:
                    print(json.dumps(record), file=log)
    report(list(records.values()))


if __name__ == "__main__":
    main()
