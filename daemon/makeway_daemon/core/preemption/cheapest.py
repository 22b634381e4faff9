"""The cheapest set of pieces that frees enough: the fewest victims, then the least running time lost."""

from collections.abc import Callable, Hashable
from math import inf
from typing import NamedTuple

from makeway_daemon.core.preemption.pieces import Piece

EXACT_UP_TO = 16
_EXACT_STEPS = 300_000
_BOUNDED_STEPS = 1_000
_DEEPEST = 64


class Option(NamedTuple):
    piece: Piece
    frees: tuple[int, ...]
    """Towards each deficit."""
    lost: float
    kind: Hashable
    """Options of one kind differ only in `lost`, so they are taken in that order."""


Test = Callable[[list[Piece]], bool]


class _Search:
    def __init__(self, options: list[Option], deficits: list[int], is_lawful: Test | None, is_enough: Test | None):
        self.options, self.deficits, self.is_lawful, self.is_enough = options, deficits, is_lawful, is_enough
        self.best: list[Piece] | None = None
        self.cost = (inf, inf)
        self.steps = (
            _EXACT_STEPS if sum(not option.piece.whole for option in options) <= EXACT_UP_TO else _BOUNDED_STEPS
        )

    def greedy(self) -> None:
        chosen, missing, count, lost = list[Piece](), self.deficits, 0, 0.0
        for piece, frees, its_loss, _ in self.options:
            if self._helps(missing, frees) and (not self.is_lawful or self.is_lawful([*chosen, piece])):
                chosen.append(piece)
                missing = [lack - freed for lack, freed in zip(missing, frees, strict=True)]
                count, lost = count + piece.count, lost + its_loss
                if self._is_done(missing, chosen):
                    self.best, self.cost = chosen, (count, lost)
                    return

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
        for at in range(start, len(options)):
            piece, frees, its_loss, kind = options[at]
            if at > start and kind == options[at - 1].kind:
                continue
            self.steps -= 1
            fewest = 0.0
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
            if not self.is_lawful or self.is_lawful(chosen):
                left = [lack - freed for lack, freed in zip(missing, frees, strict=True)]
                if self._is_done(left, chosen):
                    self.best, self.cost = chosen.copy(), cost
                elif len(chosen) < _DEEPEST:
                    self._visit(at + 1, left, chosen, *cost)
            chosen.pop()

    def _helps(self, missing: list[int], frees: tuple[int, ...]) -> bool:
        return bool(self.is_enough) or any(lack > 0 and freed for lack, freed in zip(missing, frees, strict=True))

    def _is_done(self, missing: list[int], chosen: list[Piece]) -> bool:
        return max(missing, default=0) <= 0 and (not self.is_enough or self.is_enough(chosen))


def cheapest(
    options: list[Option], deficits: list[int], is_lawful: Test | None, is_enough: Test | None
) -> list[Piece] | None:
    """`is_lawful` must stay false as pieces are added. `is_enough` is for what sums cannot tell: devices."""
    for position, deficit in enumerate(deficits):
        if sum(option.frees[position] for option in options) < deficit:
            return None
    if is_enough and not is_enough([option.piece for option in options]):
        return None
    kinds: dict[Hashable, list[Option]] = {}
    for option in sorted(options, key=lambda option: (option.lost, option.piece.rank)):
        kinds.setdefault(option.kind, []).append(option)

    def usefulness(kind: list[Option]) -> float:
        part = sum(min(freed / deficit, 1) for freed, deficit in zip(kind[0].frees, deficits, strict=True))
        return part / (kind[0].piece.count or 1e-9)

    ordered = [option for kind in sorted(kinds.values(), key=usefulness, reverse=True) for option in kind]
    search = _Search(ordered, deficits, is_lawful, is_enough)
    search.greedy()
    if len(kinds) > 1:
        search.exact()
    return search.best
