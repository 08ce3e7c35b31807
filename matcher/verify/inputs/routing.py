"""Share out the samples of `--inputs` among the models of a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matcher.support.errors import InputError
from matcher.verify.inputs.arrays import Feeds, Inputs, labelled, suited
from matcher.verify.inputs.roles import InputSpec


def samples_by_model(inputs: Inputs, models: Mapping[Path, Sequence[InputSpec]]) -> dict[Path, list[Feeds]]:
    """Each model takes its own arrays of every sample that has them all.

    A file that is named after a model, or lies in a folder that is, goes to that model alone.
    """
    shared: dict[Path, list[Feeds]] = {path: [] for path in models}
    for label, arrays in labelled(inputs):
        names = (Path(label).stem, Path(label).parent.name)
        unused, refusals = set(arrays), []
        for path in [path for path in models if path.stem in names] or models:
            own = {spec.name: arrays[spec.name] for spec in models[path] if spec.name in arrays}
            try:
                shared[path].append(suited(own, models[path], f"for {path}"))
                unused -= own.keys()
            except InputError as error:
                refusals.append((len(unused & own.keys()), str(error)))
        if unused or not arrays:
            count, refusal = max(refusals, default=(0, ""))
            name = min(unused, default="")
            cause = refusal if count or not unused else f"no model has an input named {name!r}"
            raise InputError(f"{label}: {cause}")
    return shared
