"""ONNX models in the three text formats that onnx writes."""

import re

import onnx
from google.protobuf import json_format, text_format

from matcher.load.faults import ModelFaultError
from patterns.text import decode

_START = re.compile(
    rb"""(?:\s++|\#[^\r\n]*+)*+(?:
        (?P<onnxtxt><(?:\s++|\#[^\r\n]*+)*+(?:ir_version|opset_import|producer_\w+|domain|model_version)\s*+:)
      | (?P<textproto>ir_version\s*+:)
      | (?P<json>\{\s*+"(?:ir_version|irVersion|graph)"))""",
    re.VERBOSE,
)
_MAX_CAUSE = 200


def keywords_of(head: bytes) -> bytes:
    """Without zeros and byte order marks, ASCII reads the same in every Unicode encoding."""
    return head.translate(None, b"\0\xef\xbb\xbf\xfe\xff")


def text_format_of(head: bytes) -> str | None:
    found = _START.match(keywords_of(head))
    return found.lastgroup if found else None


def parse_text(data: bytes, kind: str) -> onnx.ModelProto:
    try:
        text = decode(data)
        if kind == "onnxtxt":
            return onnx.parser.parse_model(text)
        if kind == "json":
            return json_format.Parse(text, onnx.ModelProto())
        return text_format.Parse(text, onnx.ModelProto())
    except UnicodeError as error:
        raise ModelFaultError(f"the text cannot be decoded: {error}") from None
    except RecursionError:
        raise ModelFaultError("the text is nested too deeply") from None
    except onnx.parser.ParseError as error:
        raise ModelFaultError(_place_and_cause(error.args[0])) from None
    except (text_format.ParseError, json_format.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise ModelFaultError(f"not a valid ONNX text: {' '.join(str(error).split())[:_MAX_CAUSE]}") from None


def _place_and_cause(message: bytes | str) -> str:
    """onnx's parser gives the position, then the whole line, then the cause."""
    lines = (message.decode(errors="replace") if isinstance(message, bytes) else message).strip().splitlines()
    place = re.search(r"line: (\d+) column: (\d+)", lines[0])
    return (f"line {place[1]}, column {place[2]}: " if place else "") + lines[-1][:_MAX_CAUSE].rstrip(".")
