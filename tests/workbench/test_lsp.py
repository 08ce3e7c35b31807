"""`match lsp` in a process of its own, asked by pygls's client as an editor would ask it."""

import asyncio
import sys
from itertools import count

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from matcher.engine.rulebook import shipped_folder
from matcher.lsp.completion import proposals
from matcher.lsp.cursor import cursor_at
from matcher.lsp.document import Document
from matcher.lsp.hover import hover_at
from tests.support import ROOT

PATIENCE = 120  # seconds; only a server that hangs takes them


class Editor:
    """In a text, `$` marks the cursor."""

    def __init__(self, folder):
        self.folder, self.loop, self.serial = folder, asyncio.new_event_loop(), count()
        self.client, self.published = LanguageClient("test", "1"), {}
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.note(params))
        self.wait(lambda: self.client.start_io(sys.executable, "-m", "matcher.cli", "lsp", cwd=ROOT))
        self.wait(lambda: self.client.initialize_async(types.InitializeParams(types.ClientCapabilities())))
        self.client.initialized(types.InitializedParams())

    def note(self, params):
        self.published[params.uri].put_nowait(params.diagnostics)

    def wait(self, request):
        async def answer():
            return await asyncio.wait_for(request(), PATIENCE)

        return self.loop.run_until_complete(answer())

    def open(self, text, uri=None):
        uri = uri or (self.folder / f"new {next(self.serial)}.fuse").as_uri()
        self.published[uri] = asyncio.Queue()
        item = types.TextDocumentItem(uri, "fuse", 1, text.replace("$", ""))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def faults(self, uri):
        return self.wait(self.published[uri].get)

    def ask(self, method, kind, text):
        lines = text.partition("$")[0].split("\n")
        position = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        params = kind(text_document=types.TextDocumentIdentifier(self.open(text)), position=position)
        return self.wait(lambda: getattr(self.client, f"text_document_{method}_async")(params))

    def format(self, text):
        params = types.DocumentFormattingParams(
            types.TextDocumentIdentifier(self.open(text)), types.FormattingOptions(4, True)
        )
        return self.wait(lambda: self.client.text_document_formatting_async(params))

    def quit(self):
        self.wait(lambda: self.client.shutdown_async(None))
        self.client.exit(None)
        self.wait(self.client.stop)
        self.loop.close()
        return self.client._server.returncode


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lsp")
    (folder / "shared.fuse").write_text("# Smooth.\ndef soft(x) = Softplus(x)\n")
    (folder / "unrelated.fuse").write_text("rule a(x) { yield Oops(x) }")
    yield (editor := Editor(folder))
    assert editor.quit() == 0


def corners(where):
    return (where.start.line, where.start.character), (where.end.line, where.end.character)


def test_faults_come_and_go_as_the_text_is_typed(editor):
    uri = editor.open("# 😀\r\nrule a(x, spare) { yield a.B(x, c='😀') * Rellu(soft(x)) }")
    found = [(corners(fault.range), fault.severity, fault.message) for fault in editor.faults(uri)]
    assert found == [
        (((1, 10), (1, 15)), types.DiagnosticSeverity.Warning, "unused name 'spare'"),
        (((1, 42), (1, 47)), types.DiagnosticSeverity.Error, "unknown op 'Rellu'; did you mean 'Relu'?"),
    ]
    edits = [
        types.TextDocumentContentChangePartial(types.Range(types.Position(1, a), types.Position(1, b)), "")
        for a, b in ((44, 45), (8, 15))
    ]
    document = types.VersionedTextDocumentIdentifier(uri=uri, version=2)
    editor.client.text_document_did_change(types.DidChangeTextDocumentParams(document, edits))
    assert not editor.faults(uri)


def test_examples_run_when_a_text_is_opened_though_it_has_no_file(editor):
    uri = editor.open("rule a(x) { yield Relu(x)  match Tanh(x) }", "untitled:Untitled-1")
    assert not editor.faults(uri)
    assert [fault.message for fault in editor.faults(uri)] == ["'a' does not match this example"]


def test_formatting_keeps_the_line_ends_and_leaves_a_broken_text_alone(editor):
    [edit] = editor.format("# é\r\nrule  a(x){yield x*2}")
    assert (edit.new_text, corners(edit.range)) == ("# é\r\nrule a(x) { yield x * 2 }\r\n", ((0, 0), (1, 21)))
    assert editor.format("rule a(x) {") is None


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ("rule a(x) { yield Sof$", "Softmax layer_norm soft x rank", "axis weight"),
        ("rule a(x: [N]) {\n  p, q = Split(x)\n  yield Softmax(Relu(x), $) }", "axis p q N", "alpha yield"),
        ("rule a(x) { yield layer_norm(x, e$", "eps scale", "axis"),
        ("rule a(x) { yield Gelu(x, approximate=$", '"tanh" "none"', "Relu"),
        ('rule a(x) { yield Pad(x, _, mode="re$") }', '"reflect"', "Relu"),
        ("rule a(x) { yield com.microsoft.$", "com.microsoft.BiasGelu", "Relu"),
        ("rule a(x) { yield com.microsoft.QuickGelu(x, $", "alpha", "axis"),
        ("rule a(x: float32 $", "weight const", "Relu"),
        ("class C = Relu\nrule a(x) { yield Exp(x) then (Add | $", "Elementwise C Relu", "x"),
        ("rule a(x) { yield Exp(x) }\n$", "rule def", "Relu"),
        ("rule a(x) { # Re$", "", "Relu"),
    ],
)
def test_completion_offers_what_can_stand_there(editor, text, offered, withheld):
    labels = {item.label for item in editor.ask("completion", types.CompletionParams, text).items}
    assert labels >= set(offered.split()) and labels.isdisjoint(withheld.split())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("rule a(x) { yield Leaky$Relu(x) }", "`alpha` (float; default 0.01)"),
        ("rule a(x) { yield Gelu(x, appro$ximate=_) }", "one of none, tanh"),
        ("rule a(x) { yield com.microsoft.Bias$Gelu(x", "com.microsoft.BiasGelu(A, B)"),
        ("rule a(x) { yield so$ft(x) }", "# Smooth.\ndef soft(x) = Softplus(x)"),
        ("rule a(x: wei$ght) { yield Exp(x) }", "a constant"),
        ("rule a(x: float [N]) { yield Exp(x$) }", "x: float [N]"),
        ("# ``` <b>\ndef b(x) = Exp(x)\nrule a(x) { yield $b(x) }", "````fuse\n# ``` <b>"),
    ],
)
def test_hover_shows_a_schema_or_a_definition(editor, text, shown):
    assert shown in editor.ask("hover", types.HoverParams, text).contents.value


@pytest.mark.parametrize(
    ("text", "file", "start"),
    [
        ("def b(x) = Exp(x)\nrule a(x) { yield $b(x) }", "new", (0, 4)),
        ("rule a(x) {\n  y = Exp(x)\n  yield y * $y\n}", "new", (1, 2)),
        ("class C = Relu\nrule a(x) { yield Exp(x) then C$* }", "new", (0, 6)),
        ("def b(x, k) = x * k\nrule a(k) { yield b(k, $k=2) }", "new", (0, 9)),
        ("rule a(x) { yield soft$(x) }", "shared.fuse", (1, 4)),
    ],
)
def test_a_name_leads_to_its_definition(editor, text, file, start):
    found = editor.ask("definition", types.DefinitionParams, text)
    assert (found.uri.rpartition("/")[2].startswith(file), corners(found.range)[0]) == (True, start)


def test_a_shipped_rule_leads_into_its_file_and_an_op_nowhere(editor):
    found = editor.ask("definition", types.DefinitionParams, "rule a(x) { yield layer$_norm(x, ...) }")
    assert found.uri == (shipped_folder() / "norms.fuse").as_uri()
    assert editor.ask("definition", types.DefinitionParams, "rule a(x) { yield Re$lu(x) }") is None


@pytest.mark.parametrize("path", sorted(ROOT.glob("rules/*.fuse")), ids=lambda path: path.stem)
def test_a_shipped_file_finds_its_neighbours(path):
    assert Document(str(path), path.read_text(encoding="utf-8"), {}).faults() == []


def test_every_place_of_a_text_that_is_being_typed_gets_an_answer():
    text = (ROOT / "tests/language/pass/rewriting.fuse").read_text(encoding="utf-8")
    for end in range(0, len(text), 61):
        document, cursor = Document("untitled:a", text[:end], {}), cursor_at(text[:end], end)
        hover_at(document, cursor)
        in_comment = "#" in text[:end].rpartition("\n")[2]
        assert bool(proposals(document, cursor)) != in_comment


@pytest.mark.parametrize("head", ["# a\fb\n", "# a\u2028b\x85\r\n", "# a\r"])
def test_lines_end_where_the_protocol_says_also_after_an_edit(editor, head):
    uri = editor.open(head + "def twice(x) = x + x\nrule doubled(x) { yield (Relu(x)) }\n")
    place = types.Position(2, 24)
    edit = types.TextDocumentContentChangePartial(types.Range(place, place), "twice")
    editor.client.text_document_did_change(
        types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(2, uri), [edit])
    )
    params = types.DefinitionParams(types.TextDocumentIdentifier(uri), types.Position(2, 26))
    found = editor.wait(lambda: editor.client.text_document_definition_async(params))
    assert found.range.start == types.Position(1, 4)
