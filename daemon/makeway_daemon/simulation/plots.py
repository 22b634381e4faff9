"""Plots over time, as SVG."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from math import floor, log10

import numpy as np
from numpy.typing import NDArray

from makeway_daemon.simulation.timeline import Span
from makeway_protocol.durations import format_duration

Curve = NDArray[np.float64]
"""A value for each of the equal parts of the time covered. NaN where there is none."""

_PARTS = 168
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 200, 46, 18, 10, 24
_TIME_STEPS = (1, 2, 5, 15, 30, *(60 * n for n in (1, 2, 5, 15, 30)), *(3600 * n for n in (1, 2, 3, 6, 12, 24, 48)))
LINE_STYLES = 6


def edges(end: float) -> Curve:
    return np.linspace(0, end or 1, _PARTS + 1, dtype=np.float64)


def mean_level(spans: Iterable[Span], resource: str, end: float) -> Curve:
    """How much of the resource the spans hold, on average, in each part."""
    held = [(span.start, span.end, amount) for span in spans if (amount := span.amounts.get(resource))]
    if not held:
        return np.zeros(_PARTS)
    starts, ends, amounts = np.array(held, dtype=np.float64).T
    times, changes = np.concatenate([starts, ends]), np.concatenate([amounts, -amounts])
    order = np.argsort(times, kind="stable")
    times, levels = times[order], np.cumsum(changes[order])
    areas = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times))])
    means: Curve = np.diff(np.interp(edges(end), times, areas)) / np.diff(edges(end))
    return means.clip(0)


def running_total(times: Sequence[float], amounts: Sequence[float], end: float) -> Curve:
    return np.cumsum(np.histogram(times, edges(end), weights=amounts)[0], dtype=np.float64)


def plot(title: str, curves: dict[str, Curve], end: float, percent: bool = False) -> str:
    """One line for each run, in the order of the legend."""
    highest = max(float(np.nan_to_num(curve).max()) for curve in curves.values())
    step = 25 if percent and highest < 100.5 else _round_up(max(highest, 1) / 4)
    top, end = 100 if step == 25 and percent else step * max(np.ceil(highest / step - 1e-9), 1), end or 1

    def x(time: float) -> float:
        return round(_LEFT + time / end * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - value / top * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = []
    for value in np.arange(0, top + step / 2, step).tolist():
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value)}H{_WIDTH - _RIGHT}"/>')
        parts.append(
            f'<text x="{_LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{_short(value)}{"%" * percent}</text>'
        )
    stride = next((one for one in _TIME_STEPS if end / one <= 7), None) or 604_800 * np.ceil(end / 7 / 604_800)
    for time in np.arange(0, end * 1.0001, stride).tolist():
        parts.append(f'<text x="{x(time)}" y="{_HEIGHT - 6}" text-anchor="middle">{format_duration(time)}</text>')
    for number, (name, curve) in enumerate(curves.items()):
        parts.append(_line(name, number, curve, end, lambda time, value: f"{x(time)},{y(value)}"))
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>"


def _line(name: str, number: int, curve: Curve, end: float, point: Callable[[float, float], str]) -> str:
    middles = ((edges(end)[:-1] + edges(end)[1:]) / 2).tolist()
    points = [point(time, value) for time, value in zip(middles, curve.tolist(), strict=True) if not np.isnan(value)]
    style = f"run{number % LINE_STYLES}"
    return f'<polyline class="line {style}" points="{" ".join(points)}"><title>{escape(name)}</title></polyline>'


def _round_up(number: float) -> float:
    power = 10.0 ** floor(log10(number))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= number)


def _short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"
