"""The compiled matcher against one that tries every grouping and every order."""

from itertools import permutations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from matcher.engine.search.find import find_matches
from matcher.engine.search.terms import Terms
from matcher.load import load
from matcher.normalize import annotate
from tests.graphs import model, rules

ARITY = {"Add": 2, "Mul": 2, "Max": 2, "PRelu": 2, "Relu": 1}


def calls(inner):
    return st.sampled_from([*ARITY, "Add", "Mul"]).flatmap(
        lambda op: st.tuples(st.just(op), *[inner] * ARITY[op])
    )


formulas = calls(st.recursive(st.sampled_from("abc"), calls, max_leaves=2))


@st.composite
def graphs(draw, formula):
    """The formula with its names filled in at random, among other nodes."""
    nodes, values = {}, ["x", "z"]

    def add(op, *inputs):
        values.append(name := f"n{len(nodes)}")
        nodes[name] = (op, *(draw(st.permutations(inputs))))
        return name

    def write(part):
        return draw(st.sampled_from(values)) if isinstance(part, str) else add(part[0], *map(write, part[1:]))

    for part in draw(st.permutations([formula, formula, *draw(st.lists(formulas, max_size=2))])):
        write(part)
    return nodes


def flat(formula, op):
    return [leaf for part in formula[1:] for leaf in flat(part, op)] if formula[0] == op else [formula]


def groupings(nodes, value, op, limit):
    yield [value], frozenset()
    if limit > 1 and nodes.get(value, [None])[0] == op:
        sides = (list(groupings(nodes, side, op, limit - 1)) for side in nodes[value][1:])
        for (left, a), (right, b) in product(*sides):
            yield left + right, a | b | {value}


def brute_force(nodes, formula, value, bound):
    if isinstance(formula, str):
        return [({**bound, formula: value}, frozenset())] if bound.get(formula, value) == value else []
    op, *parts = formula
    if nodes.get(value, [None])[0] != op:
        return []
    readings = [(nodes[value][1:], frozenset([value]))]
    if op in ("Add", "Mul"):
        parts = flat(formula, op)
        readings = [
            reading for reading in groupings(nodes, value, op, len(parts)) if len(reading[0]) == len(parts)
        ]
    found = []
    for operands, taken in readings:
        for order in [operands] if op == "PRelu" else set(permutations(operands)):
            states = [(bound, taken)]
            for part, operand in zip(parts, order, strict=True):
                states = [
                    (b, used | more) for a, used in states for b, more in brute_force(nodes, part, operand, a)
                ]
            found += states
    return found


def text(formula):
    return formula if isinstance(formula, str) else f"{formula[0]}({', '.join(map(text, formula[1:]))})"


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(formulas.flatmap(lambda formula: st.tuples(st.just(formula), graphs(formula))))
def test_both_find_the_same_sets_of_nodes(case):
    formula, nodes = case
    body = " ".join(f"{name} = {op}({', '.join(inputs)})" for name, (op, *inputs) in nodes.items())
    graph = load(model(body, outputs=f"float[2,4] {list(nodes)[-1]}")).model.graph
    annotate(graph, 18)
    [rule] = rules(f"rule r(a, b, c) {{ yield {text(formula)} }}")
    found = {
        frozenset(node.name for node in match.core) for match in find_matches(Terms(graph, 18), [rule])[rule]
    }
    assert found == {taken for value in nodes for _, taken in brute_force(nodes, formula, value, {})}
