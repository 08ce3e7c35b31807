"""The report as one self-contained page."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from matcher.export.plan import analyse_for_kernels
from matcher.graph.origin import Source
from matcher.report.groups import Report, report_of
from matcher.report.html.data import page_data, results_by_order
from matcher.report.stops import find_stops
from matcher.support.collector import collector_paused
from patterns import Rule

__all__ = ["html_report"]

_SCRIPTS = ("layout.js", "drawing.js", "search.js", "panels.js", "page.js")


@collector_paused()
def html_report(source: Source, rules: Sequence[Rule]) -> tuple[Report, str]:
    """Normalizes `source.model` in place."""
    stops = find_stops(source)
    results = results_by_order(source)
    analysis = analyse_for_kernels(source, rules)
    report = report_of(analysis)
    # Names reach the page only as JSON, and with no "<" nothing in it can end its script element.
    data = json.dumps(page_data(analysis, report, stops, results), separators=(",", ":")).replace(
        "<", "\\u003c"
    )
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = Template(_asset("page.html"))
    return report, page.substitute(style=_asset("page.css"), data=data, script=script, digest=digest)


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
