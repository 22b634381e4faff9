"""Results as Markdown, for the terminal and for the page."""

import math
import re

from benchmarks.catalogue import GROUPS
from benchmarks.chart import chart

# (measure, figure, title, whether more is better)
_COMPARED = (
    ("bulk", "per_second", "`bulk`, placements a second", True),
    ("mixed", "per_second", "`mixed`, placements a second", True),
    ("preempt", "per_second", "`preempt`, asks placed a second", True),
    ("latency", "median_ms", "`latency`, median in ms", False),
    ("latency", "p99_ms", "`latency`, p99 in ms", False),
)


def number(value):
    """Three significant digits."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, digits):,.{max(digits, 0)}f}"


def duration(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(seconds * factor)} {unit}"


def table(header, rows):
    if not (rows := list(rows)):
        return ""
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, rule, *rows))


def _machine(results):
    text = "Measured on {processor}, with {cores} cores, {memory_gib} GiB and Python {python}".format(
        **results["machine"]
    )
    if version := results["machine"]["nomad"]:
        text += f", beside Nomad {version}"
    return text + ("." if results["scale"] == 1 else f", at {results['scale']} of the usual sizes.")


def _headline(figures):
    def both(measure, show):
        return [show(figures[measure][who]) if who in figures[measure] else "" for who in ("makeway", "nomad")]

    for measure, key, title, more_is_better in _COMPARED:
        if measure in figures:
            ours, theirs = (figures[measure].get(who, {}).get(key) for who in ("makeway", "nomad"))
            ahead = f"{number(ours / theirs if more_is_better else theirs / ours)} times" if theirs else ""
            yield title, number(ours), number(theirs) if theirs is not None else "", ahead
    if "victims" in figures:
        title = "`victims` taken in {puzzles} puzzles, where {fewest} would do".format(**figures["victims"]["makeway"])
        yield title, *both("victims", lambda run: run["victims"]), ""
    for measure in ("bulk", "mixed", "preempt"):
        if measure in figures:
            yield f"`{measure}`, peak memory in MiB", *both(measure, lambda run: round(run["peak_mib"])), ""


def _alone(figures):
    if one := figures.get("isolation"):
        times = f"{duration(one['median_ms'] / 1000)}, {duration(one['p99_ms'] / 1000)}"
        yield "`isolation`: an ask in a quiet partition while another preempts; median, p99", times
    if one := figures.get("parallel"):
        yield "`parallel`: two busy partitions against one", f"{one['two'] / one['one']:.2f} times"
    for command, milliseconds in figures.get("commands", {}).items():
        yield f"`commands`: `makeway {command}`, start to exit", duration(milliseconds / 1000)
    if one := figures.get("packing"):
        title = f"`packing`: GPUs allocated, with {one['jobs']:,} jobs for {one['nodes']:,} nodes"
        yield title, f"{one['makeway']:.1f}% (best fit: {one['best_fit']:.1f}%)"


def _growth(figures, group):
    for name in GROUPS[group]:
        for row in figures.get(name, ()):
            small, large = row["runs"]
            cells = _costs(small, large, "seconds")
            if small["worker_cpu"] and large["worker_cpu"]:
                cells = [f"{wall} ({cpu})" for wall, cpu in zip(cells, _costs(small, large, "worker_cpu"), strict=True)]
            yield f"`{name}`: {row['title']}", f"{small['size']:,} → {large['size']:,}", row["unit"], *cells


def _costs(small, large, clock):
    before, after = (run[clock] / run["work"] for run in (small, large))
    return [duration(before), duration(after), f"{after / before:.1f}"]


def _flattened(title, figures):
    """A row for the plain figures of a table, and so on for each table in it."""
    plain = [
        f"{key.replace('_', ' ')}: {number(value) if isinstance(value, float) else value}"
        for key, value in figures.items()
        if not isinstance(value, dict)
    ]
    if plain:
        yield title, "; ".join(plain)
    for key, value in figures.items():
        if isinstance(value, dict):
            yield from _flattened(f"{title}, {key.replace('_', ' ')}", value)


def sections(results):
    """Text by group, for those that have results."""
    figures = results["figures"]
    optional = (row for name in GROUPS["optional"] for row in _flattened(f"`{name}`", figures.get(name, {})))
    texts = {
        "machine": _machine(results),
        "headline": table(("Measure", "makeway", "Nomad", "Ahead by"), _headline(figures)),
        "alone": table(("Measure", "Result"), _alone(figures)),
        **{
            group: table(("Case", "N", "For each", "Small", "Large", "Growth"), _growth(figures, group))
            for group in ("nodes", "scheduling", "serving")
        },
        "optional": table(("Measure", "Result"), optional),
    }
    return {name: text for name, text in texts.items() if text}


def renew_page(page, results):
    """Replaces what is between `<!-- NAME -->` and `<!-- end -->`, for each section that has results."""
    texts, figures = sections(results), results["figures"]

    def renewed(match):
        return f"<!-- {match[1]} -->\n{texts[match[1]]}\n<!-- end -->" if match[1] in texts else match[0]

    page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", renewed, page.read_text(), flags=re.DOTALL))
    rates = {
        title.replace("`", ""): {who: run[key] for who, run in figures[measure].items()}
        for measure, key, title, _ in _COMPARED
        if measure in figures and key == "per_second"
    }
    if rates:
        (page.parent / "images").mkdir(exist_ok=True)
        (page.parent / "images" / "performance.svg").write_text(chart(rates, number))
