"""The result of `match bench`."""

from matcher.report.groups import Report
from matcher.runtime.timing import Timing, TokenRate
from matcher.support.printable import printable

_MAX_ROWS = 20


def timing_text(timing: Timing, report: Report) -> str:
    """Groups are added up by rule, and other nodes by op."""
    rows: dict[str, list[float]] = {}
    for node in timing.nodes:
        # A group's node is named after its rule, with a serial number from the second on.
        rule = next(
            (name for name in (node.name, node.name.rpartition("_")[0]) if name in report.counts), None
        )
        rows.setdefault(rule or f"({printable(node.op)})", []).append(node.milliseconds)
    total = sum(map(sum, rows.values())) or 1.0
    width = max(map(len, ["group (or op)", *rows]))
    lines = [
        f"inputs    {printable(timing.sizes)}",
        f"original  {timing.original_ms:9.3f} ms  (onnxruntime with all optimizations)",
        f"fused     {timing.fused_ms:9.3f} ms  ({timing.speedup:.2f}x)",
        "",
        *_rate_lines(timing.rates),
        f"{'group (or op)':{width}}  nodes  profiled ms  share",
    ]
    for name, times in sorted(rows.items(), key=lambda row: -sum(row[1]))[:_MAX_ROWS]:
        lines.append(f"{name:{width}}  {len(times):5}  {sum(times):11.3f}  {sum(times) / total:5.0%}")
    return "\n".join(lines) + "\n"


def _rate_lines(rates: tuple[TokenRate, ...]) -> list[str]:
    if not rates:
        return []
    lines = [f"{'tokens per second':26}  {'original':>10}  {'fused':>10}"]
    for rate in rates:
        work = "generation" if rate.new == 1 else f"prompt of {rate.new}"
        work += f" after {rate.past}" if rate.past else ""
        lines.append(
            f"{work:26}  {rate.original:10.1f}  {rate.fused:10.1f}  ({rate.fused / rate.original:.2f}x)"
        )
    return [*lines, ""]
