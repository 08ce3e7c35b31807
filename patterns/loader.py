"""Files and folders to rules."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from patterns.checker import check
from patterns.diagnostics import Diagnostic, RuleError
from patterns.examples import Examples
from patterns.expand import expand
from patterns.limits import MAX_FILE_BYTES
from patterns.ops import Vocabulary
from patterns.parser import parse
from patterns.pattern import Rule
from patterns.rule_checks import rule_faults
from patterns.scope import Scope
from patterns.text import decode, with_plain_line_ends

PathLike = str | os.PathLike[str]
Texts = tuple[tuple[str, str], ...]  # file name and contents
_ONLY_ONNX = Vocabulary()


@dataclass(frozen=True)
class RuleText:
    """Rules in a string, which can stand wherever a rule file can. Errors call it `name`."""

    text: str
    name: str = "<rules>"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Loaded:
    """The rules that are sound, by name, and the faults of all of them, by place."""

    rules: tuple[Rule, ...]
    rule_faults: tuple[Diagnostic, ...]  # without those that show only when an example is written out

    @cached_property
    def faults(self) -> tuple[Diagnostic, ...]:
        examples = (rule.examples for rule in self.rules if isinstance(rule.examples, Examples))
        return tuple(sorted({*self.rule_faults, *(fault for each in examples for fault in each.faults)}))

    def usable(self) -> tuple[Rule, ...]:
        if fatal := [fault for fault in self.rule_faults if fault.fatal]:
            raise RuleError(fatal)
        return self.rules


def rule_files(paths: Iterable[PathLike]) -> list[Path]:
    """Each file once. A folder gives its *.fuse files, without its subfolders."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        files = [path]
        if path.is_dir():
            files = sorted(
                file for file in path.glob("[!.]*") if file.suffix.lower() == ".fuse" and file.is_file()
            )
            if not files:
                raise RuleError(f"{path}: this folder has no *.fuse files")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RuleError(f"{path}: cannot read rules: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise RuleError(f"{path}: not a rule file: it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = decode(data)
    if "\0" in text:
        raise RuleError(f"{path}: not a rule file: it holds binary data")
    return text


def load_files(
    paths: Sequence[PathLike | RuleText],
    library: Sequence[PathLike | RuleText] = (),
    vocabulary: Vocabulary = _ONLY_ONNX,
) -> Loaded:
    """What `library` defines can be called, but its rules are not among the result."""
    loaded = load_texts(_texts(paths), _texts(library), vocabulary)
    if not loaded.rules and not any(fault.fatal for fault in loaded.rule_faults):
        raise RuleError(f"{', '.join(map(str, paths)) or 'the list of rule files'}: there are no rules in it")
    return loaded


def _texts(sources: Sequence[PathLike | RuleText]) -> Texts:
    files = rule_files(source for source in sources if not isinstance(source, RuleText))
    given = (source for source in dict.fromkeys(sources) if isinstance(source, RuleText))
    return (
        *((str(file), read_text(file)) for file in files),
        *((source.name, with_plain_line_ends(source.text)) for source in given),
    )


@lru_cache(maxsize=32)
def load_texts(texts: Texts, library: Texts = (), vocabulary: Vocabulary = _ONLY_ONNX) -> Loaded:
    parsed = [parse(text, name) for name, text in texts]
    scope = Scope(
        [file for file, _ in parsed], vocabulary, lambda: [parse(text, name)[0] for name, text in library]
    )
    faults, sound = check(scope)
    faults += [fault for _, found in parsed for fault in found]
    unsound = set(scope.definitions()) - set(sound)
    rules = []
    for definition in sound:
        exceptions = (item for name in definition.except_in for item in scope.candidates(name))
        if definition.is_rule and unsound.isdisjoint(exceptions):
            try:
                rule = expand(definition, scope)
            except RuleError as error:
                faults += error.diagnostics
                continue
            faults += (found := list(rule_faults(rule)))
            rules += [] if any(fault.fatal for fault in found) else [rule]
    return Loaded(tuple(sorted(rules, key=lambda rule: rule.name)), tuple(sorted(set(faults))))
