"""Inputs from, and outputs to, .npz files."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.support.errors import InputError
from matcher.support.files import atomic_write
from matcher.verify.inputs.roles import InputSpec, type_name

Feeds: TypeAlias = dict[str, Array]
Source: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]  # arrays, an .npz file, or a folder of those
Inputs: TypeAlias = Source | Sequence[Source]

_MAX_LISTED = 8


def read_inputs(inputs: Inputs, specs: Sequence[InputSpec]) -> Feeds:
    """For a command that runs one sample."""
    samples = read_samples(inputs, specs)
    if len(samples) > 1:
        raise InputError(f"the inputs are {len(samples)} samples, and this takes one")
    return samples[0]


def read_samples(inputs: Inputs | None, specs: Sequence[InputSpec]) -> list[Feeds]:
    return [] if inputs is None else [suited(arrays, specs, label) for label, arrays in labelled(inputs)]


def labelled(inputs: Inputs) -> list[tuple[str, Mapping[str, Any]]]:
    """Each sample, with its name in messages."""
    sources = [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else list(inputs)
    samples: list[tuple[str, Mapping[str, Any]]] = []
    for number, source in enumerate(sources):
        if isinstance(source, Mapping):
            samples.append(("inputs" + f"[{number}]" * (len(sources) > 1), source))
        elif isinstance(source, str | os.PathLike):
            samples += ((os.fspath(file), _read_npz(os.fspath(file))) for file in _files_of(source))
        else:
            raise InputError(f"a sample of inputs is a dict of arrays or a path, not {type(source).__name__}")
    if not samples:
        raise InputError("the inputs hold no sample")
    return samples


def _files_of(path: str | os.PathLike[str]) -> Sequence[str | os.PathLike[str]]:
    if not os.path.isdir(path):
        return [path]
    found = (file for file in Path(path).rglob("*") if file.suffix.lower() == ".npz")
    if not (files := sorted(file for file in found if not file.name.startswith("."))):
        raise InputError(f"{os.fspath(path)}: the folder holds no .npz file")
    return files


def suited(arrays: Mapping[str, Any], specs: Sequence[InputSpec], label: str) -> Feeds:
    """Arrays that suit the model. Types are never converted: a wrong one is often a wrong file."""
    by_name = {spec.name: spec for spec in specs}
    wanted = f"it takes {_listed([str(spec) for spec in specs if not spec.optional]) or 'no inputs'}"
    if unknown := [repr(name) for name in arrays if name not in by_name]:
        raise InputError(f"{label}: the model has no input named {_listed(unknown)}; {wanted}")
    if missing := [str(spec) for spec in specs if not spec.optional and spec.name not in arrays]:
        raise InputError(f"{label}: the model also needs {_listed(missing)}")
    return {name: _suited(array, by_name[name], label) for name, array in arrays.items()}


def write_outputs(path: str | os.PathLike[str], outputs: Mapping[str, Any]) -> None:
    """Unlike numpy.savez, this takes any names, keeps the file's own, and never pickles."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in flatten(outputs).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def flatten(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """Plain arrays: a sequence becomes NAME.0, NAME.1..., and a map NAME.keys and NAME.values."""
    arrays: dict[str, Array] = {}
    for output, result in outputs.items():
        for name, item in _tensors_in(output, result):
            while name != output and (name in outputs or name in arrays):
                name += "_"
            array = np.asarray(item)
            arrays[name] = array.astype(str) if array.dtype == object else array
    return arrays


def _tensors_in(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Not a closure: one that calls itself is a cycle, which holds the arrays until the collector runs."""
    if isinstance(item, dict):
        keys = sorted(item)
        yield f"{name}.keys", np.array(keys)
        yield f"{name}.values", np.array([item[key] for key in keys])
    elif isinstance(item, list):
        for index, element in enumerate(item):
            yield from _tensors_in(f"{name}.{index}", element)
    elif item is not None:  # an optional output may hold nothing
        yield name, item


def _read_npz(path: str) -> Feeds:
    arrays: Feeds = {}
    place = path
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                place = f"{path}: array {name!r}"
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"{place}: cannot be read: {error.strerror or error}") from None
    except zipfile.BadZipFile:
        raise InputError(f"{place}: not an .npz file, or cut short; write one with numpy.savez") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, SyntaxError, zlib.error) as error:
        cause = "holds Python objects, which are never unpickled" if "pickle" in str(error) else "is damaged"
        raise InputError(f"{place} {cause}") from None
    return arrays


def _suited(given: Any, spec: InputSpec, label: str) -> Any:
    if spec.dtype is None:  # a sequence or a map, which onnxruntime checks
        return given
    array = np.asarray(given)
    found = f"{label}: {spec.name!r} is {array.dtype.name}{list(array.shape)}, and the model wants {spec}"
    if spec.dtype == ir.DataType.STRING and array.dtype.kind in "USO":
        array = (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).astype(object)
    elif array.dtype.newbyteorder("=") != spec.dtype.numpy():
        raise InputError(f"{found}; convert it to {type_name(spec.dtype)}")
    if spec.shape is not None and (
        len(spec.shape) != array.ndim
        or any(
            isinstance(dim, int) and dim != size for dim, size in zip(spec.shape, array.shape, strict=True)
        )
    ):
        raise InputError(found)
    return np.asarray(array, spec.dtype.numpy(), order="C")


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
