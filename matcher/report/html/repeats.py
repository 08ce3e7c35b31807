"""Find repeated layers from the shape of the graph alone."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from matcher.report.html.boxes import Box

_PERIODS_TRIED = 64  # at each box: the distances to the next ones like it
_GLANCE = 16  # boxes whose kinds are compared before any edges are
_FEWEST_NODES = 16  # that are worth folding


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.times


def find_repeats(boxes: Sequence[Box]) -> list[Repeat]:
    """Runs of boxes with the same rules, ops and inner edges. From the top, the longest at each place."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_kind(box), len(numbers)) for box in boxes]
    next_alike, latest = [len(boxes)] * len(boxes), dict[int, int]()
    for position in reversed(range(len(boxes))):
        next_alike[position] = latest.get(kinds[position], len(boxes))
        latest[kinds[position]] = position
    repeats, start = [], 0
    while start < len(boxes):
        best, other = Repeat(start, 1, 1), start
        for _ in range(_PERIODS_TRIED):
            if 2 * ((other := next_alike[other]) - start) > len(boxes) - start:
                break
            if best.times > 1 and (other - start) % best.period == 0 and other < start + _size(best) // 2:
                continue  # several of the best one's layers as one
            glance = min(other - start, _GLANCE)
            if kinds[start : start + glance] != kinds[other : other + glance]:
                continue
            found = Repeat(start, other - start, _times(boxes, kinds, start, other - start))
            best = found if found.times > 1 and _size(found) > _size(best) else best
        nodes = sum(len(box.nodes) for box in boxes[start : start + _size(best)])
        worthwhile = best.times > 1 and nodes >= _FEWEST_NODES
        repeats += [best] * worthwhile
        start += _size(best) if worthwhile else 1
    return repeats


def _size(repeat: Repeat) -> int:
    return repeat.period * repeat.times


def _kind(box: Box) -> Hashable:
    return box.group and (box.group.rule, box.group.kernel), tuple(node.op_type for node in box.nodes)


def _times(boxes: Sequence[Box], kinds: Sequence[int], start: int, period: int) -> int:
    def inner_edges(position: int) -> list[int]:
        layer = position - (position - start) % period
        return [source - layer for source in boxes[position].sources if source >= layer]

    end = start + period
    while (
        end < len(boxes)
        and kinds[end] == kinds[end - period]
        and inner_edges(end) == inner_edges(end - period)
    ):
        end += 1
    return (end - start) // period
