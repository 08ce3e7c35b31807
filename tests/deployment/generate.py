"""Prints the tokens that onnxruntime-genai generates from a folder, and whether its kernels ran."""

import ctypes
import json
import sys
from pathlib import Path

import onnxruntime_genai as og

folder = Path(sys.argv[1]).absolute()
model = og.Model(str(folder))

plans = []
watcher = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(plans.append)
options = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]["session_options"]
if library := options.get("custom_ops_library"):
    ctypes.CDLL(str(folder / library)).fusematch_watch_plans(watcher)

parameters = og.GeneratorParams(model)
parameters.set_search_options(max_length=12)
generator = og.Generator(model, parameters)
generator.append_tokens([5, 6, 7])
while not generator.is_done():
    generator.generate_next_token()
print(*generator.get_sequence(0), *["natively"] * bool(plans))
