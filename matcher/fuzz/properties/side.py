"""One of two models that should agree: onnxruntime runs it, and the reference computes it."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, cached_property, partial

import numpy as np
import onnx
from onnx.helper import make_tensor_type_proto

from matcher.fuzz.graphs.build import fixed_value
from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.graphs.formula import FLOATS
from matcher.fuzz.properties.bounded import Bounded
from matcher.fuzz.properties.compare import Result
from matcher.fuzz.properties.reference import Arithmetic, evaluate
from matcher.fuzz.values.probes import Feeds
from matcher.graph.facts import Array
from matcher.graph.region import DOMAIN
from matcher.ops import op_named


class Side:
    """`source` is the model that it was made from. `inlined` gives it in ops that the reference reads."""

    def __init__(
        self,
        model: onnx.ModelProto,
        source: onnx.ModelProto | None = None,
        inlined: Callable[[], onnx.ModelProto] | None = None,
    ) -> None:
        self.model, self._source, self._inlined = model, source, inlined
        self._session = Session(model, fused=any(node.domain == DOMAIN for node in model.graph.node))

    @cached_property
    def _standard(self) -> onnx.ModelProto:
        return self._inlined() if self._inlined else self.model

    @cached_property
    def _divides_integers(self) -> bool:
        if not (
            results := {n.output[0] for n in self.model.graph.node if op_named(n.op_type).sampler.divides}
        ):
            return False
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        types = {
            x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output) if x.name in results
        }
        return bool(types - {0, *FLOATS})

    def traps(self, feeds: Feeds) -> Array | None:
        """If it divides integers by 0, or the lowest by -1, which ends the process: the elements that may."""
        found = evaluate(self._standard, feeds) if self._divides_integers else []
        return np.isinf(found[0].error) if found and found[0].traps else None

    def run(self, feeds: Feeds) -> list[Array]:
        """Raises CannotRunError."""
        self._session.start()
        if self.traps(feeds) is not None:
            raise CannotRunError("it divides an integer by 0, or the lowest one by -1")
        return self._session.run(feeds)

    def gives(self, feeds: Feeds, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether ONNX's inference finds it valid on these inputs, with results of these shapes."""
        model = deepcopy(self.model)
        del model.graph.value_info[:]
        for value in model.graph.input:
            value.type.CopyFrom(
                make_tensor_type_proto(value.type.tensor_type.elem_type, feeds[value.name].shape)
            )
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        try:
            outputs = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
        except onnx.shape_inference.InferenceError:
            return False
        return [(found := fixed_value(value.type)) and found.shape for value in outputs] == list(shapes)

    def results(self, feeds: Feeds, ran: Sequence[Array]) -> list[Result]:
        @cache
        def computed(arithmetic: Arithmetic) -> list[Bounded]:
            """Where the reference fails, onnxruntime's own result stands for it, without a bound."""
            try:
                found = evaluate(self._standard, feeds, arithmetic, self._source)
            except CannotRunError:
                found = []
            if [result.value.shape for result in found] == [array.shape for array in ran]:
                return found
            return [Bounded(Bounded.exact(x).value, np.full(x.shape, np.inf), estimated=True) for x in ran]

        def output(at: int, arithmetic: Arithmetic) -> Bounded:
            return computed(arithmetic)[at]

        return [Result(array, partial(output, at)) for at, array in enumerate(ran)]
