"""The result of `match plan`."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from matcher.support.printable import printable
from matcher.verify.plans import PlannedProgram


def plans_text(programs: Sequence[PlannedProgram]) -> str:
    return "\n".join(map(_section, programs)) or "No native group ran.\n"


def _section(planned: PlannedProgram) -> str:
    groups = ", ".join(f"{count} {printable(rule)}" for rule, count in Counter(planned.rules).items())
    lines = [f"Program of {groups}:"]
    lines += [f"{number:4}  {line}" for number, line in enumerate(planned.program.splitlines())]
    for plan in planned.plans:
        lines += ["Plan:", indent(plan, "  ")]
    return "\n".join(lines) + "\n"
