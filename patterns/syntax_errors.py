"""What the parser expected, and the likely fix."""

import re
from dataclasses import replace

import lark

from patterns.diagnostics import Diagnostic, Span, suggestion

_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "$END": "the end of the file",
    "STATEMENT": "a statement",
}
_OPERATORS = {
    *("PLUS", "MINUS", "STAR", "SLASH", "FLOOR_SLASH", "PERCENT", "AT", "POWER", "VBAR", "TILDE", "THEN"),
    *("COMPARATOR", "WITHIN", "NOT_WITHIN", "AND", "OR", "IF", "IS", "SEMICOLON", "LPAR", "LSQB"),
}
_STATEMENTS = ["yield", "where", "rewrite", "emit", "match", "reject"]
_STATEMENT_STARTS = {"NAME", "SEMICOLON", *map(str.upper, _STATEMENTS)}
_FROM_OTHER_LANGUAGES = {
    "return": "yield",
    "when": "where",
    "if": "where",
    "require": "where",
    "assert": "where",
    "replace": "rewrite",
}

# The text before the fault on its line, the text from the fault on, and what was probably meant.
_SLIPS = [
    (r".*", r"\^", "a power is written **"),
    (r".*", r"&", "write 'and'"),
    (r".*\|", r"\|", "write 'or' in a condition, and '|' between alternatives"),
    (r".*", r"!(?!=)", "write 'not'"),
    (r".*", r"[\"']", "the string is not closed"),
    (r".*", r"[\u201c\u201d\u2018\u2019]", "strings take plain quotes"),
    (r".*", r"\u2212|\u2013", "write a plain '-'"),
    (r".*", r"\u2026|\.\.(?!\.)", "write three dots, '...'"),
    (r".*", r"//|/\*|--", "a comment starts with #"),
    (r".*[-=]", r">", "a replacement is a statement of its own: 'rewrite FORMULA'"),
    (r".*", r"[-=]>", "a replacement is a statement of its own: 'rewrite FORMULA'"),
    (r".*\bwhere\b[^{}]*", r"=", "a comparison is written =="),
    (r".*\bwhere\b[^{}]*", r",", "join conditions with 'and'"),
    (r".*[(,]\s*\*", r"\*\w", "further attributes are written ...rest"),
    (r".*\w\([^()]*\w\s*", r":", "an attribute is written name=value"),
    (r".*\b(yield|where|rewrite|emit)\s*", r"[:=]", "the formula follows the keyword directly"),
    (r".*\b(let|var|const)\s+", r"\w", "a value is named with 'name = formula'"),
    (r"\s*rule\s+\w+\s*", r"\{", "a rule lists its parameters: rule name(x) { ... }"),
    (r"\s*(rule|def)\s+\w+\(.*\)\s*", r"[:=]", "a body stands in braces: { yield ... }"),
    (r".*[^\w.][0-9.]+", r"[^\W\d]|\(", "a product is written with *"),
]


def syntax_fault(error: lark.UnexpectedInput, whole: Span, grammar: lark.Lark) -> Diagnostic:
    start = whole.start + (error.pos_in_stream or 0)
    if not isinstance(error, lark.UnexpectedToken):
        span = replace(whole, start=start, end=start + 1)
        return Diagnostic(span, f"syntax error: unexpected character {span.text!r}{_slip(span)}")
    token, accepted = error.token, set(error.accepts or error.expected) - {"DOTTED_NAME"}
    shown = accepted - _STATEMENT_STARTS | {"STATEMENT"} if "YIELD" in accepted else accepted
    expected = sorted({_spelling(name, grammar) for name in shown})
    if {"NUMBER", "LPAR"} <= accepted:
        expected = ["a formula"]
    elif "AT" in accepted:
        expected = ["an operator", *sorted(_spelling(name, grammar) for name in shown - _OPERATORS)]
    wanted = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
    if token.type == "$END":
        start = whole.start + (token.end_pos or 0)
        span = replace(whole, start=start, end=start)
        return Diagnostic(span, f"syntax error: expected {wanted} next{_unclosed(whole, span, accepted)}")
    span = replace(whole, start=start, end=start + len(token))
    hint = _slip(span) or _misspelt_statement(span, accepted)
    hint = hint or suggestion(token, [word.strip("'") for word in expected if word[0] == "'"])
    hint = hint or _unclosed(whole, span, accepted)
    return Diagnostic(span, f"syntax error: expected {wanted}, found '{token[:40]}'{hint}")


def _spelling(terminal: str, grammar: lark.Lark) -> str:
    if terminal in _TERMINALS:
        return _TERMINALS[terminal]
    pattern = grammar.get_terminal(terminal).pattern
    return f"'{pattern.value if pattern.type == 'str' else terminal.lower()}'"


def _line_before(span: Span) -> str:
    return span.source[span.start - span.column + 1 : span.start][-200:]


def _slip(span: Span) -> str:
    before, after = _line_before(span), span.source[span.start : span.start + 8]
    is_string = span.end - span.start > 1 and after[0] in "\"'"
    fixes = (fix for head, tail, fix in _SLIPS if re.match(tail, after) and re.fullmatch(head, before))
    return "" if is_string else next((f"; {fix}" for fix in fixes), "")


def _misspelt_statement(span: Span, accepted: set[str]) -> str:
    """An unknown word at the start of a statement reads as a let, and the fault shows after it."""
    if accepted != {"EQUAL", "COLON", "COMMA"} or not (word := re.search(r"(\w+)\s*$", _line_before(span))):
        return ""
    if word[1] in _FROM_OTHER_LANGUAGES:
        return f"; did you mean '{_FROM_OTHER_LANGUAGES[word[1]]}'?"
    if word[1] in ("rule", "def", "class"):
        return "; the '}' of the item above is missing"
    return suggestion(word[1], _STATEMENTS) or "; a statement starts with a keyword, such as 'yield'"


def _unclosed(whole: Span, span: Span, accepted: set[str]) -> str:
    opened = []
    for found in re.compile(r"""[][(){}]|#.*|"[^"\n]*"|'[^'\n]*'""").finditer(
        span.source, whole.start, span.start
    ):
        if found[0] in "([{":
            opened.append(replace(span, start=found.start(), end=found.end()))
        elif found[0] in ")]}" and opened:
            opened.pop()
    if not opened or {"(": "RPAR", "[": "RSQB", "{": "RBRACE"}[opened[-1].text] not in accepted:
        return ""
    if opened[-1].text == "{" and span.text:
        return f"; this '{span.text}' closes nothing" if span.text in ")]" else ""
    if re.match(r"[\w\"']", span.text) and span.text not in _STATEMENTS and span.line == opened[-1].line:
        return "; is a ',' or an operator missing?"
    return f"; the '{opened[-1].text}' at {opened[-1].line}:{opened[-1].column} is not closed"
