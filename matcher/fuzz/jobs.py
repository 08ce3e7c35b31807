"""Fuzz rules side by side, each in a worker process. A worker is this module, and speaks in lines of JSON."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from queue import SimpleQueue

from matcher.engine.rulebook import load_rules, rule_named
from matcher.fuzz.findings.record import Record, record_of
from matcher.fuzz.search import Outcome, fuzz_rule
from matcher.support.system import start_python
from patterns import Rule


@dataclass(frozen=True)
class Job:
    """The options of `match fuzz`."""

    rules: Sequence[str]
    examples: int
    seed: int
    shrink: bool
    opset: int | None
    trust: Sequence[str]
    save: str

    def run(self, rule: Rule, on_case: Callable[[], None] = lambda: None) -> Record:
        outcome = fuzz_rule(
            rule, self.examples, self.seed, self.shrink, on_case, opset=self.opset, trust=self.trust
        )
        return record_of(outcome, Path(self.save), self.rules)


def in_workers(job: Job, rules: Sequence[Rule], count: int) -> Iterator[Record]:
    """In the order of the rules. One that ends its worker is not tested, and the others go on."""
    workers, idle = [_Worker(job) for _ in range(count)], SimpleQueue[_Worker]()
    for worker in workers:
        idle.put(worker)

    def run(rule: Rule) -> Record:
        worker = idle.get()
        try:
            return worker.run(rule)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(run, rules)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._process: subprocess.Popen[str] | None = None

    def run(self, rule: Rule) -> Record:
        process = self._process = self._process or start_python(
            "-m", __name__, json.dumps(asdict(self._job)), text=True
        )
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            print(json.dumps(rule.name), file=process.stdin, flush=True)
            return Record(**json.loads(process.stdout.readline()))
        self.stop()
        reason = f"its process ended with status {process.returncode}, as when onnxruntime crashes"
        return record_of(Outcome(rule, untested=reason))

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _job = Job(**json.loads(sys.argv[1]))
        _rules = load_rules(_job.rules or None)
        for _line in sys.stdin:
            print(json.dumps(asdict(_job.run(rule_named(json.loads(_line), _rules)))), flush=True)
