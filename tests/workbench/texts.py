"""Random rule files: derived from the grammar itself, or shipped ones with a few tokens changed."""

import re
from functools import cache

from patterns.parser import grammar
from tests.support import ROOT

SAMPLES = sorted([*ROOT.glob("rules/**/*.fuse"), *ROOT.glob("tests/language/pass/*.fuse")])
NAMES = (
    "x x x w f g _ D pi inf größe Relu Add Pow Softmax Clip Gemm Cast Sum Reshape ReduceMean Transpose If "
    "Elementwise Layout axes axis to const weight float32 sqrt log layer_norm then with every rule yield in "
    "rank shape range min none where and if "
    "a_name_that_is_long_enough_to_break_lines"
)
KEYWORDS = {
    terminal.name: word[0]
    for terminal in grammar().terminals
    if (word := re.match(r"[a-z]{2,}", terminal.pattern.value))
}
WORDS = {
    **{name: [word] for name, word in KEYWORDS.items()},
    "COMPARATOR": ["==", "!=", "<", ">="],
    "NAME": NAMES.split(),
    "DOTTED_NAME": ["com.microsoft.Gelu", "ai.onnx.Relu", "ai.onnx.Mul", "ai.onnx.Pow", "ai.onnx.If"],
    "NUMBER": ["0", "1", "2", "0.5", "1.", ".5", "1e-5", "1e999", "1e-320", "9" * 19, "9" * 400],
    "STRING": ['""', '"tanh"', "'#'", '"a, b)"'],
}
GAPS = [" "] * 12 + ["\n", "\t", "\n\n\n", "\u00a0", " # c{} ; 'x'\n", "\n# c{}, é \n", "\n\n#c{}\n\n#\n"]
TOKEN = re.compile(r"""#.*|"[^"\n]*"|\.\.\.|\*\*|//|[=!<>]=|[\w.]+(?:(?<=\de)-\d+)?|\S""")


@cache
def _productions():
    found = {}
    for rule in grammar().rules:
        found.setdefault(rule.origin.name, []).append(rule.expansion)
    return {name: sorted(options, key=len) for name, options in found.items()}


def derived_tokens(random, symbol="start", depth=0):
    """The deeper, the likelier the shortest production, so that a derivation ends."""
    options = _productions()[symbol]
    settle = random.random() < (depth - 4) / 16
    for part in options[0] if settle else random.choice(options):
        if not part.is_term:
            yield from derived_tokens(random, part.name, depth + 1)
        else:
            yield random.choice(WORDS.get(part.name) or [grammar().get_terminal(part.name).pattern.value])


def sample_tokens(random):
    text = random.choice(SAMPLES).read_text(encoding="utf-8")
    return [token for token in TOKEN.findall(text) if token[0] != "#"]


def scattered(random, tokens):
    """With spaces, line breaks and numbered comments between any two tokens."""
    gaps = random.choice([GAPS, GAPS + [" "] * 200])
    return "".join(random.choice(gaps).format(n) + token for n, token in enumerate([*tokens, ""]))


def mutated(random, tokens):
    """Mostly a word for another of its kind, which gets past the parser and into the later stages."""
    tokens = list(tokens)
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(tokens))
        if random.random() < 0.2:
            tokens[at : at + random.randint(0, 2)] = random.choice([[], [chr(random.randrange(1, 0x2100))]])
        elif re.fullmatch(r"[-+*/@|~]+", tokens[at]):
            tokens[at] = random.choice(["+", "-", "*", "/", "@", "**", "|", "~"])
        elif tokens[at][0].isalnum():
            formula = ["(", *derived_tokens(random, "expression", 12), ")"]
            word = random.choice(random.choice([tokens, *WORDS.values()]))
            tokens[at : at + 1] = random.choice([formula, [word]])
    return " ".join(tokens)
