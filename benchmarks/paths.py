"""Where the benchmarks read and keep their files."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LISTINGS = ROOT.parent / "shared/listings"
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FUSEMATCH_BENCH_CACHE") or _USER_CACHE / "fusematch/benchmarks")
