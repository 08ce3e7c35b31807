"""Drive an ONNX decoder through IOBinding, in the same way whether it is fused or not."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime as ort

from matcher.graph.facts import Array

_PAST, _PRESENT = "past_key_values", "present"


class OnnxDecoder:
    """One sequence. With a `capacity`, past and present share a buffer, as in onnxruntime-genai."""

    def __init__(self, session: ort.InferenceSession, capacity: int | None) -> None:
        self._session, self._capacity = session, capacity
        self._inputs = {each.name: each.shape for each in session.get_inputs()}
        self.reset(0)

    def reset(self, past: int) -> None:
        """A cache of `past` positions that no prompt had to fill: its values do not change the time."""
        shapes = {name: shape for name, shape in self._inputs.items() if name.startswith(_PAST)}
        _, heads, _, width = next(iter(shapes.values()))
        values = np.random.default_rng(0).standard_normal(
            (1, heads, self._capacity or past, width), np.float32
        )
        self._cache = {name: ort.OrtValue.ortvalue_from_numpy(values.copy()) for name in shapes}
        self._past = past
        self.bytes_per_position = len(shapes) * heads * width * values.itemsize

    def repeatable(self, tokens: Array) -> Callable[[], None]:
        """A call that takes the same step each time."""
        return partial(self._session.run_with_iobinding, self._bound(tokens))

    def advance(self, tokens: Array) -> Array:
        """The logits of the tokens, which join the cache."""
        binding = self._bound(tokens)
        self._session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        if not self._capacity:
            self._cache = dict(zip(self._cache, presents, strict=True))
        self._past += len(tokens)
        return logits.numpy()[0].copy()

    def _bound(self, tokens: Array) -> ort.IOBinding:
        total, binding = self._past + len(tokens), self._session.io_binding()
        rows = {
            "input_ids": tokens,
            "attention_mask": np.ones(total),
            "position_ids": range(self._past, total),
        }
        for name in rows.keys() & self._inputs:
            binding.bind_cpu_input(name, np.array([rows[name]], np.int64))
        binding.bind_output("logits")
        for name, value in self._cache.items():
            binding.bind_ortvalue_input(name, value)
            if self._capacity:
                binding.bind_ortvalue_output(name.replace(_PAST, _PRESENT), value)
            else:
                binding.bind_output(name.replace(_PAST, _PRESENT))
        return binding
