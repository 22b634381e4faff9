"""Cases that are timed at a small and a large size, to show what grows faster than its work."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from benchmarks.rig import Timing


class Case(NamedTuple):
    """`measure` takes a size, and returns a Timing whose work is counted in `unit`, or several by name."""

    title: str
    unit: str
    small: int
    large: int
    measure: Callable

    def __call__(self, scale):
        rows = {}
        for size in (scaled(self.small, scale), scaled(self.large, scale)):
            timings = self.measure(size)
            for name, timing in ({"": timings} if isinstance(timings, Timing) else timings).items():
                rows.setdefault(self.title.format(name), []).append({"size": size} | asdict(timing))
        return [{"title": title, "unit": self.unit, "runs": runs} for title, runs in rows.items()]


def scaled(size, scale):
    return max(round(size * scale), 1)
