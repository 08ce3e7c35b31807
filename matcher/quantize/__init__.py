"""`--precision`: narrow a float model's weights within a budget (docs/precision.md)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import onnx_ir as ir

from matcher.export.calls import FEEDBACK_KEY, PRECISION_KEY, REWRITTEN_KEY
from matcher.export.plan import plan_of
from matcher.graph.facts import is_constant
from matcher.graph.origin import Source
from matcher.ops import op_of
from matcher.quantize.budget import DEFAULTS, Budget, check_max_error
from matcher.quantize.calibration import calibrate
from matcher.quantize.caution import Caution
from matcher.quantize.choice import judge_alone, keep_wide, meet_budget, widen_the_cheapest
from matcher.quantize.experts import unstack_experts
from matcher.quantize.keep import keeper
from matcher.quantize.ladder import Ladder
from matcher.quantize.nodes import allow_rounded_attention, centre, keep_float32, store, store_halves
from matcher.quantize.notes import formats_note, hardware_notes, left_alone_notes, width_notes
from matcher.quantize.simulation import simulation
from matcher.quantize.weights import Weight, bfloat16_weights, depth_of, integer_weights
from matcher.rewrite.analysis import Analysis
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.inputs.roles import Role
from matcher.verify.loss import percent
from matcher.verify.original import Original

__all__ = ["Narrowing"]

_CALIBRATION = 32, 128  # texts that a decoder writes for itself, and their tokens
_MIN_BUDGET_FOR_ATTENTION = 0.02


class Narrowing:
    """The settings of a precision, for one model. In float32 it changes nothing."""

    def __init__(self, precision: str, max_error: float | None = None, keep: Sequence[str] = ()) -> None:
        if precision not in (names := ["float32", *DEFAULTS]):
            raise InputError(f"the precision is {precision!r}, but it must be one of {', '.join(names)}")
        check_max_error(max_error)
        self._precision, self._max_error, self.is_lossy = precision, max_error, precision in DEFAULTS
        self.keep = [keep] if isinstance(keep, str) else list(keep or ())
        self._is_kept: Callable[[ir.Node], bool] = lambda node: False

    def preparation(self, source: Source) -> Callable[[ir.Model], None] | None:
        """What to do to the model before it is matched. `source` is as it was loaded."""
        self._is_kept = keeper(source, self.keep)
        return partial(unstack_experts, is_kept=self._is_kept) if self._precision.startswith("int") else None

    def apply(self, analysis: Analysis, original: Original) -> str:
        """Change the model in place; its groups stay as they are. Returns the precision to lower it in."""
        if self.is_lossy:
            _narrow(
                analysis,
                self._precision,
                self._max_error,
                self._is_kept,
                original,
            )
        return "bfloat16" if self._precision == "bfloat16" else "float32"

    def overspent(self, losses: Mapping[str, float] | None) -> str | None:
        """The formats are chosen on a simulation. A limit that the user set must hold on the kernels too."""
        for name, loss in (losses or {}).items():
            if self._max_error and loss > self._max_error:
                how = f"is {percent(loss)} off" if math.isfinite(loss) else "changes its length or has NaN"
                return f"On the kernels, output {name!r} {how}, which is more than --max-error allows."
        return None


def _narrow(
    analysis: Analysis,
    precision: str,
    max_error: float | None,
    is_kept: Callable[[ir.Node], bool],
    original: Original,
) -> None:
    model, notes = analysis.source.model, analysis.source.notes
    weights = _weights(analysis, precision, is_kept)
    caution = Caution(model)
    decodes = any(spec.role == Role.CACHE for spec in original.model.inputs)
    decodes = decodes or any(weight.is_vocabulary and weight.products for weight in weights)
    budget = Budget.of(precision, max_error, depth_of(model, weights), caution.is_voice, decodes)
    ladders = [Ladder.of(weight, precision, decodes) for weight in weights]
    is_measured = bool(ladders) and _choose(model, ladders, precision, budget, caution, original)

    notes.append(formats_note(ladders) if ladders else f"The precision {precision} changes nothing.")
    notes += width_notes(ladders, budget.rms) + left_alone_notes(model, ladders, precision, is_kept)
    if ladders and not is_measured:
        notes.append("No inputs could be generated, so the budget is unchecked. Give some with --inputs.")
    announce("Quantizing")
    narrowed = [ladder for ladder in ladders if ladder.scheme]
    unkept = (node for group in analysis.groups if not any(map(is_kept, group.nodes)) for node in group.nodes)
    if precision == "bfloat16":
        readers = {reader.node for ladder in narrowed for reader in ladder.weight.readers}
        keep_float32(node for node in model.graph.all_nodes() if node not in readers)
        if is_measured and not budget.is_strict:  # a CPU without AMX could not hold it to the user's limit
            allow_rounded_attention(node for node in unkept if _may_attend(node, node in readers))
        notes += hardware_notes() if narrowed else []
    else:
        for ladder in narrowed:
            if ladder.mean is not None:
                centre(ladder.weight, ladder.mean, ladder.quantized(), analysis)
            if (scheme := ladder.schemes[ladder.rung]).floats:
                store_halves(ladder.weight, model)
            else:
                store(ladder.weight, scheme, ladder.quantized(), model)
        if is_measured and budget.rms >= _MIN_BUDGET_FOR_ATTENTION:
            allow_rounded_attention(unkept)
    flags = {FEEDBACK_KEY: any(each.has_feedback for each in narrowed), REWRITTEN_KEY: analysis.rewrites}
    model.metadata_props.update({PRECISION_KEY: precision} | {key: "1" for key in flags if flags[key]})


def _may_attend(node: ir.Node, is_narrowed: bool) -> bool:
    """A product whose weight stays in float32 must keep its mark."""
    if is_narrowed:
        return op_of(node).attends
    return not any(value and is_constant(value) for value in node.inputs[:2])


def _weights(analysis: Analysis, precision: str, is_kept: Callable[[ir.Node], bool]) -> list[Weight]:
    model = analysis.source.model
    # Lowering takes time, and only these depend on it.
    needs_kernels = precision == "bfloat16" or any(op_of(node).windowed for node in model.graph.all_nodes())
    groups = plan_of(analysis).lowered.values() if needs_kernels else ()
    native = {node for each in groups if each.kernel for node in each.region.nodes}
    if precision == "bfloat16":
        return bfloat16_weights(n for n in model.graph.all_nodes() if n in native and not is_kept(n))
    return integer_weights(model, analysis.emitting | set(filter(is_kept, model.graph.all_nodes())), native)


def _choose(
    model: ir.Model,
    ladders: Sequence[Ladder],
    precision: str,
    budget: Budget,
    caution: Caution,
    original: Original,
) -> bool:
    """Whether the model could be run, so that the budget is known to be met."""
    vouched = bool(original.given)
    keep_wide(ladders, caution, vouched)
    if not original.samples:
        judge_alone(ladders, caution, budget, vouched)
        return False
    feeds, _ = original.to_measure_on
    texts = original.texts(*_CALIBRATION, seed=0) if precision == "int4" else []
    with simulation(model, [ladder.weight for ladder in ladders], original.model.inputs) as simulated:
        calibrate(simulated, ladders, texts or feeds, feedback=bool(texts))
        if not vouched and (unseen := [each for each in ladders if each.weight.products and not each.rows]):
            calibrate(simulated, unseen, original.usual_feeds, feedback=False)  # they take other branches
        judge_alone(ladders, caution, budget, vouched)
        if texts:
            widen_the_cheapest(ladders)
        simulated.prepare(feeds, pins_decisions=not budget.is_strict)
        meet_budget(simulated, ladders, budget)
    return True
