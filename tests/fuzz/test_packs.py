"""The packs that rewrite fuzz clean. Each rule gets cases until its replacement has been compared."""

import pytest

from matcher import fuzz

PACKS = [fuzz.load_rules(f"shipped:policies/{name}.fuse") for name in ("simplify", "onnxruntime_ops")]


@pytest.mark.parametrize("rule", [rule for pack in PACKS for rule in pack], ids=lambda rule: rule.name)
def test_a_rule_of_a_pack_keeps_the_results(rule):
    assert fuzz.assert_sound(rule, examples=2).checked["compared"]
