"""Choose the passes of the check by groups, so that both branches of an If are met."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from matcher.runtime.isolated import OnnxruntimeError
from matcher.verify.branches import Choices, choices_in, open_branches
from matcher.verify.dataflow import Dataflow
from matcher.verify.divergence import Divergence
from matcher.verify.groups import GroupCheck, UnrelatedError
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.protos import nodes_within
from matcher.verify.reference import Reference

_MAX_FORCED_BRANCHES = 4


@dataclass
class Coverage:
    """What the check by groups has found."""

    reference: Reference
    fused: Dataflow
    divergence: Divergence | None = None
    doubt: Divergence | None = None  # it counts only if the outputs differ too
    obstacle: str = ""  # why a pass was not finished
    compared_anything: bool = False
    largest_error: float = 0.0
    _groups: set[bytes] = field(default_factory=set)
    _paths: list[Choices] = field(default_factory=list)

    @property
    def groups(self) -> tuple[int, int]:
        """How many were checked, and how many there are."""
        every = [group.SerializeToString() for step in self.fused.steps for group in step.groups]
        return sum(group in self._groups for group in every), len(every)

    def check_every_path(self) -> None:
        """One pass for each way through the Ifs that the samples take, then the branches that none takes."""
        for number in range(len(self.reference.samples)):
            if not self.reference.samples[number].edge:
                self.check(number, again=False)
        ours, theirs = choices_in(self.fused), choices_in(self.reference.flow)
        one_sided = [n for n in ours if n in theirs and len({path.get(n) for path in self._paths}) == 1]
        one_sided.sort(key=lambda name: -sum(1 for _ in nodes_within([theirs[name].node])))
        feeds = self.reference.samples[0].feeds
        for name in one_sided[:_MAX_FORCED_BRANCHES]:
            with suppress(OnnxruntimeError, UnrelatedError):  # the branch may not fit these values
                if not self.divergence:
                    self._pass(open_branches(self.reference.flow, feeds, [name])[0], feeds, [name])

    def check(self, number: int, again: bool = True) -> None:
        """On one sample. Without `again`, only if its path is new."""
        if self.divergence or self.obstacle:
            return
        try:
            flow, path = self.reference.path_of(number)
            if again or path not in self._paths:
                self._paths.append(path)
                self._pass(flow, self.reference.samples[number].feeds)
        except OnnxruntimeError as error:
            self.obstacle = f"for a part by itself, {error}"
        except UnrelatedError:
            self.obstacle = "the two models use the same names for other values"

    def _pass(self, original: Dataflow, feeds: Feeds, inverted: Sequence[str] = ()) -> None:
        fused = open_branches(self.fused, feeds, inverted)[0]
        check = GroupCheck(original, fused, feeds, self.reference.lossy, limited=bool(inverted))
        results = [name for first in inverted for name in choices_in(self.fused)[first].writes]
        try:
            self.divergence = check.first_divergence([name for name in results if name in fused.variables])
        finally:
            self.doubt = self.doubt or next(iter(check.doubts.values()), None)
            self.compared_anything |= bool(check.checked)
            self.largest_error = max(self.largest_error, check.largest_error)
            self._groups.update(group.SerializeToString() for step in check.checked for group in step.groups)
