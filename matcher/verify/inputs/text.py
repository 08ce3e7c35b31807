"""Let a decoder write text for itself. Random tokens are unlike any text, and mislead about rounding."""

from collections.abc import Callable, Sequence

import numpy as np

from matcher.graph.facts import Array
from matcher.runtime.runner import Runner
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.inputs.roles import InputSpec, Role, vocabulary_of
from matcher.verify.inputs.search import Sample
from matcher.verify.inputs.values import Situation, Style, fill
from matcher.verify.runnable import Runnable

_OF_A_DECODER = {Role.INDICES, Role.MASK, Role.POSITIONS, Role.LENGTH, Role.LAST_POSITION, Role.CACHE}
_MIN_POSITIONS = 16  # a shorter table holds kinds of tokens
_COMMON_SHARE = 8  # a tokenizer's first tokens are its common ones
_MAX_TEXT_WITHOUT_CACHE = 24  # each token costs a run over all before it


def written_prompts(
    model: Runnable, samples: Sequence[Sample], count: int, length: int, seed: int
) -> list[Feeds]:
    """About `count` texts of `length` tokens, as prompts. None unless the model is a decoder by itself.

    It runs in this process, to spare its cache the pipe. `samples` have shown that it does not crash.
    """
    specs = [spec for spec in model.inputs if not spec.optional]
    if not specs or any(spec.role not in _OF_A_DECODER or spec.shape is None for spec in specs):
        return []
    caches = [spec.name for spec in specs if spec.role == Role.CACHE]
    prompts = (s for s in samples if not s.edge and not any(s.feeds[name].size for name in caches))
    if (prompt := next(prompts, None)) is None:
        return []
    size = vocabulary_of(specs)
    logits = [name for name, out in prompt.outputs.items() if np.ndim(out) == 3 and out.shape[-1] == size]
    if not logits:
        return []
    try:
        decoder = _Decoder(specs, prompt, logits[0], Runner(model.opening(Way.PLAIN, frugal=False).start))
        return decoder.prompts(count, length, np.random.default_rng(seed))
    except InputError:
        return []


class _Decoder:
    def __init__(
        self, specs: Sequence[InputSpec], prompt: Sample, logits: str, run: Callable[[Feeds], Feeds]
    ):
        self._specs, self._prompt, self._logits, self._run = specs, prompt, logits, run
        self._tokens = max(specs, key=lambda spec: spec.bound)
        self._caches = [spec.name for spec in specs if spec.role == Role.CACHE]
        ranks = {prompt.feeds[name].ndim for name in self._caches}
        self._presents = [n for n, out in prompt.outputs.items() if n != logits and np.ndim(out) in ranks]
        self._positions = [s for s in specs if _MIN_POSITIONS <= s.bound < self._tokens.bound]

    def prompts(self, count: int, length: int, random: np.random.Generator) -> list[Feeds]:
        shape = self._tokens.shape or ()
        if len(shape) != 2 or isinstance(shape[1], int) or len(self._presents) != len(self._caches):
            return []
        if not self._caches and not self._is_causal():
            return []
        longest = min(
            [length if self._caches else _MAX_TEXT_WITHOUT_CACHE, *(s.bound for s in self._positions)]
        )
        count = count * length // longest
        batch = shape[0] if isinstance(shape[0], int) else count
        batches = -(-count // batch)
        texts = (self._written(batch, longest, random, (done, batches)) for done in range(batches))
        return [self._feeds(text) for text in texts]

    def _is_causal(self) -> bool:
        tokens = self._prompt.feeds[self._tokens.name].copy()
        first = self._run(self._feeds(tokens))[self._logits]
        tokens[:, -1] = (tokens[:, -1] + 1) % self._tokens.bound
        return np.array_equal(first[:, :-1], self._run(self._feeds(tokens))[self._logits][:, :-1])

    def _written(self, batch: int, length: int, random: np.random.Generator, part: tuple[int, int]) -> Array:
        text = random.integers(0, max(2, self._tokens.bound // _COMMON_SHARE), (batch, 1))
        caches: Feeds = {}
        for step in range(1, length):
            announce(f"Writing text to measure on: {(part[0] + step / length) / part[1]:.0%}")
            past = step - 1 if self._caches else 0
            outputs = self._run(self._feeds(text[:, past:], past) | caches)
            caches = {name: outputs[out] for name, out in zip(self._caches, self._presents, strict=True)}
            logits = np.nan_to_num(outputs[self._logits][:, -1].astype(np.float32))
            totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
            drawn = (totals < random.random((batch, 1), np.float32) * totals[:, -1:]).sum(1, keepdims=True)
            text = np.concatenate([text, drawn], 1)
        return text

    def _feeds(self, tokens: Array, past: int = 0) -> Feeds:
        """With an empty cache."""
        (batch, new), feeds = tokens.shape, {}
        situation = Situation(past, new, flag=past > 0, padded=False)
        for spec in self._specs:
            like, length = self._prompt.feeds[spec.name], past + new if spec.role == Role.MASK else new
            sizes = iter([batch] * 2 if spec.role == Role.CACHE else [batch, length])
            if spec.shape and isinstance(spec.shape[0], int) and spec.role != Role.CACHE:
                next(sizes)
            shape = tuple(
                size if isinstance(dim, int) or not size else next(sizes, length)
                for dim, size in zip(spec.shape or (), like.shape, strict=True)
            )
            if spec is self._tokens:
                feeds[spec.name] = tokens.astype(like.dtype)
            elif spec.role == Role.INDICES:
                places = past + np.arange(new) if spec in self._positions else 0
                feeds[spec.name] = np.broadcast_to(places, shape).astype(like.dtype, order="C")
            else:
                feeds[spec.name] = fill(spec, shape, Style(), situation, (0, 0))
        return feeds
