"""The protocol's requests, each as a call on a Document."""

import asyncio
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument

import matcher
from matcher.lsp.completion import proposals
from matcher.lsp.cursor import Cursor, cursor_at
from matcher.lsp.document import Document
from matcher.lsp.hover import definition_at, hover_at
from patterns import Diagnostic, RuleError
from patterns.diagnostics import Span
from patterns.formatter import format_text
from patterns.text import with_plain_line_ends

_PAUSE = 0.1  # seconds without a keystroke, after which a text is checked
_checks: set[asyncio.Future[None]] = set()  # the event loop does not keep them alive

Place = types.CompletionParams | types.HoverParams | types.DefinitionParams


class _Text(TextDocument):
    """In the protocol only LF, CRLF and CR end a line. pygls also takes a form feed or U+2028 for an end."""

    @property
    def lines(self) -> Sequence[str]:
        return io.StringIO(self.source, newline="").readlines()


def language_server() -> LanguageServer:
    server = LanguageServer("fusematch", matcher.__version__)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_saved)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.TEXT_DOCUMENT_FORMATTING)(_formatting)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.TEXT_DOCUMENT_DEFINITION)(_definition)
    triggers = types.CompletionOptions(trigger_characters=[".", '"'])
    server.feature(types.TEXT_DOCUMENT_COMPLETION, triggers)(_completion)
    return server


def _name_of(uri: str) -> str:
    return (uri.startswith("file:") and to_fs_path(uri)) or uri


def _document(ls: LanguageServer, uri: str) -> Document:
    unsaved = {_name_of(text.uri): _plain(text) for text in ls.workspace.text_documents.values()}
    return Document(_name_of(uri), _plain(ls.workspace.get_text_document(uri)), unsaved)


def _plain(text: TextDocument) -> str:
    return with_plain_line_ends(text.source)


def _at(ls: LanguageServer, params: Place) -> tuple[Document, Cursor]:
    document = _document(ls, params.text_document.uri)
    text = _Text(params.text_document.uri, document.text, position_codec=ls.workspace.position_codec)
    offset = text.offset_at_position(params.position)
    return document, cursor_at(document.text, offset)


def _range(ls: LanguageServer, span: Span) -> types.Range:
    def position(offset: int) -> types.Position:
        line_start = span.source.rfind("\n", 0, offset) + 1
        column = ls.workspace.position_codec.client_num_units(span.source[line_start:offset])
        return types.Position(span.source.count("\n", 0, offset), column)

    return types.Range(position(span.start), position(span.end))


def _word_range(ls: LanguageServer, document: Document, cursor: Cursor) -> types.Range:
    return _range(ls, Span(document.name, cursor.start, cursor.end, document.text))


def _publish(ls: LanguageServer, uri: str, faults: Iterable[Diagnostic]) -> None:
    severity = {True: types.DiagnosticSeverity.Error, False: types.DiagnosticSeverity.Warning}
    found = [
        types.Diagnostic(_range(ls, fault.span), fault.message, severity[fault.fatal], source="fusematch")
        for fault in faults
    ]
    version = ls.workspace.get_text_document(uri).version
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))


def _is_current(ls: LanguageServer, uri: str, document: Document) -> bool:
    texts = ls.workspace.text_documents.values()
    return any(text.uri == uri and _plain(text) == document.text for text in texts)


async def _check_with_examples(ls: LanguageServer, uri: str) -> None:
    document = _document(ls, uri)
    _publish(ls, uri, faults := document.faults())
    more = set(await asyncio.to_thread(document.example_faults)) - set(faults)
    if more and _is_current(ls, uri, document):
        _publish(ls, uri, sorted([*faults, *more]))


def _opened(ls: LanguageServer, params: types.DidOpenTextDocumentParams) -> None:
    """Not a coroutine, since the text must be ours before the first edit is applied to it."""
    item, texts = params.text_document, ls.workspace.text_documents
    for key in (key for key, text in texts.items() if text.uri == item.uri):
        texts[key] = _Text(item.uri, item.text, item.version, position_codec=ls.workspace.position_codec)
    _checks.add(check := asyncio.ensure_future(_check_with_examples(ls, item.uri)))
    check.add_done_callback(_checks.discard)


async def _saved(ls: LanguageServer, params: types.DidSaveTextDocumentParams) -> None:
    await _check_with_examples(ls, params.text_document.uri)


async def _changed(ls: LanguageServer, params: types.DidChangeTextDocumentParams) -> None:
    document = _document(ls, uri := params.text_document.uri)
    await asyncio.sleep(_PAUSE)
    if _is_current(ls, uri, document):
        _publish(ls, uri, document.faults())


def _closed(ls: LanguageServer, params: types.DidCloseTextDocumentParams) -> None:
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


def _formatting(ls: LanguageServer, params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    document = _document(ls, params.text_document.uri)
    try:
        text = format_text(document.text, document.name)
    except RuleError:  # its syntax error is on show already
        return None
    source = ls.workspace.get_text_document(params.text_document.uri).source
    text = text.replace("\n", next((end for end in ("\r\n", "\n", "\r") if end in source), "\n"))
    whole = _range(ls, Span(document.name, 0, len(document.text), document.text))
    return [] if text == source else [types.TextEdit(whole, text)]


def _completion(ls: LanguageServer, params: types.CompletionParams) -> types.CompletionList:
    document, cursor = _at(ls, params)
    word = _word_range(ls, document, cursor)
    items = [
        types.CompletionItem(
            found.label,
            kind=found.kind,
            detail=found.detail or None,
            sort_text=f"{rank:04}",
            text_edit=types.TextEdit(word, found.text or found.label),
        )
        for rank, found in enumerate(proposals(document, cursor))
    ]
    return types.CompletionList(is_incomplete=False, items=items)


def _hover(ls: LanguageServer, params: types.HoverParams) -> types.Hover | None:
    document, cursor = _at(ls, params)
    if (text := hover_at(document, cursor)) is None:
        return None
    return types.Hover(
        types.MarkupContent(types.MarkupKind.Markdown, text), _word_range(ls, document, cursor)
    )


def _definition(ls: LanguageServer, params: types.DefinitionParams) -> types.Location | None:
    document, cursor = _at(ls, params)
    if (found := definition_at(document, cursor)) is None:
        return None
    span = found.name.span
    uri = params.text_document.uri if span.file == document.name else Path(span.file).as_uri()
    return types.Location(uri, _range(ls, span))
