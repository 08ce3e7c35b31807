"""Failures as files: a model that says what it tests, and its inputs beside it."""

import io
import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from matcher.engine.rulebook import rule_named
from matcher.fuzz.instances.cases import Kind, Trial, fingerprint
from matcher.fuzz.properties.examine import check
from matcher.fuzz.properties.violation import ViolationError
from matcher.fuzz.search import Outcome
from matcher.fuzz.values.boundaries import parts_of
from matcher.support.errors import InputError
from matcher.support.files import atomic_write, reported
from matcher.support.system import command_line
from matcher.verify.inputs.arrays import write_outputs
from patterns import Rule
from patterns import pattern as p
from patterns.loader import PathLike

_PREFIX = "fusematch.fuzz."


def save(rule: Rule, trial: Trial, folder: Path) -> Path:
    model = onnx.ModelProto()
    model.CopyFrom(trial.model)
    model.doc_string = trial.formula
    facts = {"rule": rule.name, "kind": trial.kind.value, "about": trial.about}
    onnx.helper.set_model_props(model, {_PREFIX + key: text for key, text in facts.items()})
    data = model.SerializeToString()
    path = folder / f"{re.sub(r'[^A-Za-z0-9_]', '_', rule.name)[:60]}-{sha256(data).hexdigest()[:8]}.onnx"
    with reported(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(data)
    write_outputs(path.with_suffix(".npz"), dict(trial.feeds))
    return path


def replay_command(path: Path, rule_paths: Sequence[PathLike]) -> str:
    rules = [word for given in rule_paths for word in ("--rules", str(given))]
    return command_line(["match", "fuzz", *rules, "--replay", str(path)])


def replay(path: Path, rules: Sequence[Rule]) -> Outcome:
    """Try a saved case on the rules as they are now."""
    name, trial = _read(path)
    outcome = Outcome(rule_named(name, rules), cases=1)
    claims = {
        fingerprint(part) for part in parts_of(outcome.rule.roots) if isinstance(part, p.Choice) and part.same
    }
    if trial.kind == Kind.claim and trial.about.partition(" ")[0] not in claims:
        outcome.cases = 0  # the file holds spellings that the rule no longer joins
        return outcome
    try:
        outcome.checked = check(outcome.rule, trial)
    except ViolationError as violation:
        outcome.violation = violation
    if not (outcome.violation or outcome.checked):
        raise InputError(f"{path}: this case cannot be run on its inputs")
    return outcome


def _read(path: Path) -> tuple[str, Trial]:
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
        facts = {entry.key.removeprefix(_PREFIX): entry.value for entry in model.metadata_props}
        name, kind, about = facts["rule"], Kind(facts["kind"]), facts["about"]
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except (DecodeError, KeyError, ValueError):
        raise InputError(f"{path}: not a case that `match fuzz` saved") from None
    inputs = path.with_suffix(".npz")
    try:
        with np.load(io.BytesIO(inputs.read_bytes())) as arrays:
            feeds = {value.name: arrays[value.name] for value in model.graph.input}
    except OSError as error:
        raise InputError(f"{inputs}: cannot be read: {error.strerror}") from None
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
        raise InputError(f"{inputs}: not the inputs of {path.name}") from None
    return name, Trial(kind, model, feeds, about)
