"""Check the whole fused model, in the sessions that users will open."""

from functools import reduce
from typing import NamedTuple

from matcher.runtime.isolated import IsolatedSession, OnnxruntimeError
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.support.progress import announce
from matcher.verify.bound import Tolerance, within
from matcher.verify.distance import Distance, distance
from matcher.verify.inputs.search import Sample, sizes_of
from matcher.verify.reference import Reference
from matcher.verify.runnable import Runnable

# If a session goes wrong, these tell whether the file is to blame or onnxruntime's rewrites are.
_FEWER_REWRITES = {Way.LIBRARY: Way.KERNELS, Way.STOCK: Way.SAFE, Way.SAFE: Way.PLAIN}
_FOR_THE_ORIGINAL = {Way.LIBRARY: Way.SAFE, Way.STOCK: Way.STOCK, Way.SAFE: Way.SAFE}
_NAMES = {Way.LIBRARY: "matcher.session", Way.STOCK: "a default onnxruntime session without the library"}


class Fault(NamedTuple):
    text: str
    sample: int | None = None  # None if the model does not load or run
    output: str = ""
    distance: Distance = Distance()


class _Results(NamedTuple):
    failure: str
    distances: list[dict[str, Distance]]  # for each sample
    intolerable: list[list[str]]  # for each sample, the outputs beyond the user's tolerance


class SessionCheck:
    def __init__(self, reference: Reference, fused: Runnable, tolerance: Tolerance | None = None) -> None:
        self._reference, self._fused, self._tolerance = reference, fused, tolerance
        self._results: dict[tuple[Runnable, Way], _Results] = {}
        self._judged: list[Way] = []
        self._frugal = True
        self.notes: list[str] = []

    def first_fault(self) -> Fault | None:
        return self._fault_of_the_file(Way.LIBRARY) or self._fault_of_the_file(Way.STOCK)

    def fails_outright(self) -> bool:
        return all(self._run(self._fused, way).failure for way in (Way.LIBRARY, Way.KERNELS))

    def worst(self, output: str) -> Distance:
        """Over the sessions that decided the verdict."""
        runs = (self._run(self._fused, way).distances for way in self._judged or [Way.LIBRARY])
        pairs = (pair for run in runs for pair in zip(run, self._reference.samples, strict=False))
        return reduce(
            Distance.__or__, (found[output] for found, sample in pairs if not sample.edge), Distance()
        )

    def _fault_of_the_file(self, way: Way) -> Fault | None:
        fault = self._fault(self._fused, way)
        if fault and way is Way.STOCK and self._frugal and self._fused.is_large:
            self._frugal = False  # to see the session exactly as users get it
            del self._results[self._fused, way]
            fault = self._fault(self._fused, way)
        if fault and way is Way.PLAIN and not self._fault(self._fused, Way.FOLDED):
            way, fault = Way.FOLDED, None
        if fault is None or way not in _FEWER_REWRITES:
            self._judged.append(way)
            return fault
        if deeper := self._fault_of_the_file(_FEWER_REWRITES[way]):
            return deeper
        theirs = self._fault(self._reference.model, _FOR_THE_ORIGINAL[way], like=fault)
        shared = theirs is not None and (theirs.sample is None or within(fault.distance, theirs.distance))
        if fault.sample is None:
            shared = theirs is not None and theirs.sample is None
        # The unsafe rewrites of a default session are known, and no file can keep them away.
        if not shared and (way is not Way.STOCK or fault.sample is None):
            self._judged.append(way)
            return fault
        if way in _NAMES:
            self.notes.append(self._note(way, fault, theirs))
        return None

    def _note(self, way: Way, fault: Fault, theirs: Fault | None) -> str:
        if fault.sample is None:
            cause = self._run(self._fused, way).failure
            return f"In {_NAMES[way]}, {cause}. The original fails there too: turn optimizations off."
        original = "the original does not"
        if theirs:
            original = "the original fails there"
            if theirs.sample is not None:
                original = f"the original differs there too, by {_percent(theirs.distance)}"
        return (
            f"In {_NAMES[way]}, onnxruntime's own rewrites make output {fault.output!r} differ by "
            f"{_percent(fault.distance)} of its largest value; {original}."
        )

    def _fault(self, model: Runnable, way: Way, like: Fault | None = None) -> Fault | None:
        """With `like`, one in the same output and sample if there is one."""
        results = self._run(model, way)
        library = f"{'with' if way.has_library else 'without'} the library"
        if results.failure:
            return Fault(f"{library}, {results.failure}")
        first = [like.sample] if like and like.sample is not None else []
        for number in dict.fromkeys([*first, *range(len(results.distances))]):
            distances = results.distances[number]
            bound = None if self._tolerance else self._reference.bound(number)
            if names := bound.exceeded_by(distances) if bound else results.intolerable[number]:
                name = like.output if like and like.output in names else names[0]
                found, (feeds, _, edge) = distances[name], self._reference.samples[number]
                size = sizes_of(feeds) + f", with {edge}" * bool(edge)
                how = bound.describe(name, found) if bound else f"{found.worst}, beyond {self._tolerance}"
                return Fault(f"{library}, at input size {size}, output {name!r} {how}", number, name, found)
        return None

    def _run(self, model: Runnable, way: Way) -> _Results:
        if (model, way) not in self._results:
            whose = "fused model" if model is self._fused else "original"
            announce(f"Running the {whose} {'with' if way.has_library else 'without'} the library")
            results = _Results("", [], [])
            try:
                with model.open(way, frugal=self._frugal) as run:
                    for sample in self._reference.samples:
                        actual, expected = self._outputs(run, way, sample), sample.outputs
                        found = {n: distance(actual[n], expected[n]) for n in self._reference.comparable}
                        results.distances.append(found)
                        if limit := self._tolerance:
                            beyond = [n for n in found if not limit.allows(actual[n], expected[n], found[n])]
                            results.intolerable.append(beyond)
            except OnnxruntimeError as error:
                results = _Results(str(error), [], [])
            self._results[model, way] = results
        return self._results[model, way]

    def _outputs(self, run: IsolatedSession, way: Way, sample: Sample) -> Outputs:
        """An edge at which onnxruntime's rewrites break the original too says nothing about the file."""
        try:
            return run(sample.feeds)
        except OnnxruntimeError as error:
            if not sample.edge:
                raise
            try:
                with self._reference.model.open(_FOR_THE_ORIGINAL.get(way, Way.PLAIN)) as original:
                    original(sample.feeds)
            except OnnxruntimeError:
                return sample.outputs
            raise OnnxruntimeError(f"with {sample.edge} ({sizes_of(sample.feeds)}), {error}") from None


def _percent(found: Distance) -> str:
    return f"{100 * found.max_relative:.2g}%" if found.max_relative < 0.995 else "100% or more"
