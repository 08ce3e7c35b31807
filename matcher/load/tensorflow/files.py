"""Read any of TensorFlow's formats as one MetaGraph."""

from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from matcher.load.tensorflow import messages
from matcher.load.tensorflow.formats import Format
from matcher.load.tensorflow.limits import MAX_BINARY_BYTES, MAX_TEXT_BYTES
from matcher.load.tensorflow.messages import Message
from matcher.load.tensorflow.text import parse_text
from matcher.load.wire import fields
from matcher.support.errors import InputError
from patterns.text import decode

_NAMES = {"Graph": "GraphDef", "MetaGraph": "MetaGraph", "SavedModel": "SavedModel"}
_INIT_OP = "__saved_model_init_op"
_MAIN_OP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


@dataclass
class Contents:
    graph: Message
    signatures: dict[str, Message]
    restore_op: str  # the node that loads the variables, if any
    bundle: Path | None  # the common start of the names of the variables' files
    notes: list[str]
    main_op: str = ""  # the node that loading a SavedModel runs after that, if any


def read_contents(form: Format, partial: bool) -> Contents:
    message, notes = _read_message(form, partial)
    if form.kind == "Graph":
        return Contents(message, {}, "", None, notes)
    bundle: Path | None
    if form.kind == "SavedModel":
        message = _serving_graph(message, notes)
        bundle = form.file.parent / "variables" / "variables"
    else:
        bundle = form.file.with_suffix("")  # model.ckpt.meta lies beside model.ckpt.index
    # Names in double underscores are TensorFlow's own set-up steps.
    signatures = {key: value for key, value in message.signature_def.items() if not key.startswith("__")}
    main_op = _main_op(message) if form.kind == "SavedModel" else ""
    return Contents(message.graph_def, signatures, message.saver_def.restore_op_name, bundle, notes, main_op)


def _main_op(meta: Message) -> str:
    """It has been recorded in three ways. The newest counts."""
    names = [meta.signature_def[_INIT_OP].outputs[_INIT_OP].name]
    names += (name for key in _MAIN_OP_COLLECTIONS for name in meta.collection_def[key].node_list.value)
    return next(filter(None, names), "")


def _read_message(form: Format, partial: bool) -> tuple[Message, list[str]]:
    limit = MAX_TEXT_BYTES if form.text else MAX_BINARY_BYTES
    try:
        if (size := form.file.stat().st_size) > limit:
            raise InputError(f"{size:,} bytes is over the limit of {limit:,} for this format")
        data = form.file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {form.file.name}: {error.strerror}") from None
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{form.file.name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if not form.text:
        return _parse_binary(data, form.kind, partial)
    try:
        text = decode(data)
    except UnicodeError as error:
        raise InputError(f"the text cannot be decoded: {error}") from None
    return parse_text(text, form.kind, partial)


def _parse_binary(data: bytes, kind: str, partial: bool) -> tuple[Message, list[str]]:
    message = messages.new(kind)
    try:
        message.ParseFromString(data)
        return message, []
    except (DecodeError, UnicodeError, RecursionError):
        whole = max((field.end for field in fields(data, 0, len(data))), default=0)
    if kind != "Graph" or whole in (0, len(data)):
        raise InputError(f"the {_NAMES[kind]} is damaged or cut short")
    if not partial:
        raise InputError(f"byte {whole}: the GraphDef is cut short; --partial reads the complete nodes")
    message, _ = _parse_binary(data[:whole], kind, partial=False)
    return message, [f"dropped the last {len(data) - whole} bytes, where the GraphDef is cut short"]


def _serving_graph(saved_model: Message, notes: list[str]) -> Message:
    graphs = saved_model.meta_graphs
    if not graphs:
        raise InputError("the SavedModel holds no graph")
    # Plain `serve` comes before variants such as `serve, tpu`.
    chosen = min(graphs, key=lambda meta: ("serve" not in (tags := meta.meta_info_def.tags), len(tags)))
    if len(graphs) > 1:
        notes.append(f"of {len(graphs)} graphs, read the one tagged {', '.join(chosen.meta_info_def.tags)}")
    return chosen
