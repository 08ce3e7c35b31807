"""`--skip-padding`: zeros in the padded rows of the outputs. The default proof then finds those rows dead."""

import json
from collections.abc import Mapping

import onnx_ir as ir

from matcher.graph.operands import opset_of
from matcher.ops import name_of
from matcher.padding.masks import MaskWriter, NoMaskError, groups_before
from matcher.padding.outputs import padded_outputs
from matcher.rewrite.analysis import Analysis, Chosen

PADDING_KEY = "fusematch.skip_padding"  # in a model's metadata: the outputs whose padded rows are zeros
_MAX_NAMES = 3


def treat_padding(analysis: Analysis, skip_padding: bool, inline: bool) -> None:
    """Changes the model in place, or notes that the option would help."""
    model, notes = analysis.source.model, analysis.source.notes
    if PADDING_KEY in model.metadata_props:  # it was fused before, and has its zeros
        return
    if skip_padding and (names := _write_zeros(analysis, inline)):
        model.metadata_props[PADDING_KEY] = json.dumps(names)
        notes.append(f"Padded rows are zeros in {listed(names)}.")
    elif skip_padding:
        notes.append("--skip-padding changes nothing: no output was found with rows that a mask hides.")
    elif useful := [each for each in padded_outputs(model, analysis.emitting) if not each.shares_scales]:
        names = [name for each in useful for name in each.names]
        notes.append(
            f"A padded batch is computed in full, because its padded rows are part of {listed(names)}. "
            "With --skip-padding they are zeros, and cost no work."
        )


def listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MAX_NAMES} more outputs" if len(names) > _MAX_NAMES + 1 else ""
    return ", ".join(map(repr, names[:_MAX_NAMES] if rest else names)) + rest


def _write_zeros(analysis: Analysis, inline: bool) -> list[str]:
    model, names = analysis.source.model, list[str]()
    owners = {node: group for group in analysis.groups for node in group.nodes}
    hidden = {value for node in owners for value in node.outputs if not _leaves(value, owners)}
    for padded in padded_outputs(model, analysis.emitting):
        writer = MaskWriter(model.graph, opset_of(model), hidden, trusts_lengths=bool(padded.caches))
        try:
            real = padded.real_rows(writer)
        except NoMaskError:
            continue
        writer.finish()
        earlier = groups_before([real], {node: group.nodes for node, group in owners.items()})
        # Zeros in a cache change the values behind it, which verification allows only inside a group.
        caches = padded.zeroed_caches
        if inline or any(
            node not in owners or node in earlier or node in analysis.emitting for node in caches
        ):
            caches = []
        names += [value.name or "" for value in (*padded.outputs, *(node.outputs[0] for node in caches))]
        for cache in caches:
            new = cache.inputs[1]
            assert new is not None
            cache.replace_input_with(1, zeroed := writer.zeroed(new, real, axis=2))
            _join(owners[cache], zeroed, owners[cache].nodes.index(cache))
        for output in padded.outputs:
            source, node = output, output.producer()
            if node and name_of(node) == "Identity" and node.inputs[0]:
                source, node = node.inputs[0], node.inputs[0].producer()
            replace_output(output, zeroed := writer.zeroed(source, real, axis=1))
            if node and node not in earlier and (group := owners.get(node)) and not group.match.rule.emit:
                _join(group, zeroed, len(group.nodes))
        writer.finish()
    model.graph.sort()
    return names


def _leaves(value: ir.Value, owners: Mapping[ir.Node, Chosen]) -> bool:
    node = value.producer()
    return any(owners.get(reader) is not (node and owners[node]) for reader in value.consumers())


def _join(group: Chosen, zeroed: ir.Value, place: int) -> None:
    node = zeroed.producer()
    assert node is not None
    group.nodes.insert(place, node)


def replace_output(old: ir.Value, new: ir.Value) -> None:
    """The model's other nodes go on reading `old`."""
    assert old.graph is not None
    name, old.name = old.name, f"{old.name}/with_padding"
    new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
    for place, value in enumerate(outputs := old.graph.outputs):
        if value is old:
            outputs[place] = new
