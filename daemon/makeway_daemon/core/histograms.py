"""Counts of values in fixed buckets."""

from bisect import bisect_left

from makeway_protocol.records import Histogram


class Tally:
    def __init__(self, bounds: list[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def add(self, value: float, count: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += count
        self.sum += value * count

    def histogram(self) -> Histogram:
        return Histogram(self.bounds, self.counts.copy(), self.sum)
