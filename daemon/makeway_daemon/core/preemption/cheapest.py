"""The cheapest set of pieces that frees enough: the fewest victims, then the least running time lost."""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from makeway_daemon.core.preemption.devices import DeviceNeed
from makeway_daemon.core.preemption.pieces import Piece, Toll

EXACT_UP_TO = 16
_EXACT_STEPS = 200_000
_BOUNDED_STEPS = 300
_DEEPEST = 64


class Option(NamedTuple):
    piece: Piece
    frees: tuple[int, ...]
    """Towards each deficit."""
    lost: float
    kind: Hashable
    """Options of one kind differ only in `lost`, so they are taken in that order."""


class Law(NamedTuple):
    """What limits the pieces that may go together."""

    toll: Toll
    short: frozenset[str]


class Patience:
    """The steps that one plan may spend on exact searches, so that many hard nodes cannot stall a partition."""

    def __init__(self) -> None:
        self.steps = _EXACT_STEPS


class _Search:
    def __init__(
        self, options: list[Option], deficits: list[int], law: Law | None, devices: DeviceNeed | None, steps: int
    ):
        self.options, self.deficits, self.law, self.devices = options, deficits, law, devices
        self.best: list[Piece] | None = None
        self.cost = (inf, inf)
        self.steps = steps

    def greedy(self) -> None:
        chosen, missing, count, lost = list[Piece](), self.deficits, 0, 0.0
        admit, check_at = self.law.toll.gate(self.law.short) if self.law else None, 0
        for piece, frees, its_loss, _ in self.options:
            if self._helps(missing, frees) and (not admit or admit(piece)):
                chosen.append(piece)
                missing = [lack - freed for lack, freed in zip(missing, frees, strict=True)]
                count, lost = count + piece.count, lost + its_loss
                if max(missing, default=0) <= 0 and len(chosen) >= check_at:
                    if self._is_done(missing, chosen):
                        break
                    # Each check walks all that is chosen, so a long list is checked seldom. Spares go back later.
                    check_at = len(chosen) + len(chosen) // (2 * EXACT_UP_TO)
        else:
            if not self._is_done(missing, chosen):
                return
        self.best, self.cost = chosen, (count, lost)

    def exact(self) -> None:
        # From each position on: all that could be freed, and the most for one victim.
        zeros = [0.0] * len(self.deficits)
        self._all, self._most = [zeros], [zeros]
        for piece, frees, _, _ in reversed(self.options):
            each = [freed / piece.count if piece.count else inf if freed else 0 for freed in frees]
            self._all.append([a + b for a, b in zip(self._all[-1], frees, strict=True)])
            self._most.append(list(map(max, self._most[-1], each)))
        self._all.reverse()
        self._most.reverse()
        self._visit(0, self.deficits, [], 0, 0.0)

    def _visit(self, start: int, missing: list[int], chosen: list[Piece], count: int, lost: float) -> None:
        options = self.options
        for_devices = self.devices.fewest_more(chosen, [one.piece for one in options[start:]]) if self.devices else 0.0
        for at in range(start, len(options)):
            piece, frees, its_loss, kind = options[at]
            if at > start and kind == options[at - 1].kind:
                continue
            self.steps -= 1
            fewest = for_devices
            for lack, available, most in zip(missing, self._all[at], self._most[at], strict=True):
                if lack > 0:
                    if lack > available * (1 + 1e-12):
                        return
                    fewest = max(fewest, -(-lack // most) if most < inf else 0)
            if self.steps < 0 or (count + fewest, lost) >= self.cost:
                return
            cost = count + piece.count, lost + its_loss
            if cost >= self.cost or not self._helps(missing, frees):
                continue
            chosen.append(piece)
            if not self.law or self.law.toll.allows(chosen, self.law.short):
                left = [lack - freed for lack, freed in zip(missing, frees, strict=True)]
                if self._is_done(left, chosen):
                    self.best, self.cost = chosen.copy(), cost
                elif len(chosen) < _DEEPEST:
                    self._visit(at + 1, left, chosen, *cost)
            chosen.pop()

    def _helps(self, missing: list[int], frees: tuple[int, ...]) -> bool:
        return bool(self.devices) or any(lack > 0 and freed for lack, freed in zip(missing, frees, strict=True))

    def _is_done(self, missing: list[int], chosen: list[Piece]) -> bool:
        return max(missing, default=0) <= 0 and (not self.devices or self.devices.is_met(chosen))


def cheapest(
    options: list[Option], deficits: list[int], law: Law | None, devices: DeviceNeed | None, patience: Patience
) -> list[Piece] | None:
    for position, deficit in enumerate(deficits):
        if sum(option.frees[position] for option in options) < deficit:
            return None
    if devices and not devices.is_met([option.piece for option in options]):
        return None
    kinds: dict[Hashable, list[Option]] = {}
    for option in sorted(options, key=lambda option: (option.lost, option.piece.rank)):
        kinds.setdefault(option.kind, []).append(option)

    def usefulness(kind: list[Option]) -> float:
        part = sum(min(freed / deficit, 1) for freed, deficit in zip(kind[0].frees, deficits, strict=True))
        return part / (kind[0].piece.count or 1e-9)

    ordered = [option for kind in sorted(kinds.values(), key=usefulness, reverse=True) for option in kind]
    is_small = sum(not option.piece.whole for option in options) <= EXACT_UP_TO
    steps = max(patience.steps if is_small else 0, _BOUNDED_STEPS)
    search = _Search(ordered, deficits, law, devices, steps)
    search.greedy()
    if len(kinds) > 1:
        search.exact()
        patience.steps -= steps - search.steps
    return search.best
