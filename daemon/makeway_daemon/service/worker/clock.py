"""A partition's time: the wall clock at the start, plus the monotonic time since."""

import time
from pathlib import Path

import msgspec

# Smaller disagreements with the wall clock are left to add up.
STEP = 1.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class _Anchor(msgspec.Struct):
    """Within one boot the monotonic clock runs on while the daemon is down, so a change of `offset` is a step."""

    boot: str | None
    offset: float


class Clock:
    def __init__(self) -> None:
        self._boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else None
        self._offset = _wall_offset()

    def now(self) -> float:
        return self._offset + time.monotonic()

    def follow_step(self) -> float:
        """The seconds by which the wall clock has stepped, if it has. `now` then steps with it."""
        step = _wall_offset() - self._offset
        # A second look, in case the process was put to sleep between reading the two clocks.
        if abs(step) < STEP or abs(_wall_offset() - self._offset - step) > 0.01:
            return 0.0
        self._offset += step
        return step

    def anchor(self) -> bytes:
        return msgspec.msgpack.encode(_Anchor(self._boot, self._offset))

    def step_since(self, anchor: bytes | None, last_time: float, skew: float = 0) -> float:
        """How far the clock is known to have stepped since the last writer's. `skew` was measured against it."""
        step = skew if abs(skew) >= STEP else 0.0
        if anchor is not None:
            before = msgspec.msgpack.decode(anchor, type=_Anchor)
            if self._boot is not None and before.boot == self._boot and abs(self._offset - before.offset) >= STEP:
                step = self._offset - before.offset
        return min(step, self.now() - last_time)


def _wall_offset() -> float:
    return time.time() - time.monotonic()
