"""A command's output on disk: both streams in the order read, in a few files of which the oldest is dropped.

Each file is named after the offset at which it starts, and holds whole frames.
"""

import contextlib
import os
import struct
from collections import deque
from pathlib import Path
from typing import NamedTuple

LARGEST_PIECE = 2**16
SMALLEST_LIMIT = 2**20

_HEADER = struct.Struct("=BI")
_FILES = 8
_READ_AT_ONCE = 2**19


class SpoolWriter:
    def __init__(self, folder: Path, limit: int) -> None:
        self.unwritten = 0
        self._folder = folder
        self._file_size = limit // _FILES
        self._starts: deque[int] = deque()
        self._descriptor: int | None = None
        self._offset = 0

    def write(self, stream: int, data: bytes) -> None:
        """On a full disk the output is lost, and the command runs on."""
        frame = _HEADER.pack(stream, len(data)) + data
        with contextlib.suppress(OSError):
            if self._descriptor is None or self._offset + len(frame) - self._starts[-1] > self._file_size:
                self._descriptor = self._next_file()
            # At a given position, so that the next frame overwrites one that was cut short.
            if os.pwrite(self._descriptor, frame, position := self._offset - self._starts[-1]) == len(frame):
                self._offset += len(frame)
                return
            os.ftruncate(self._descriptor, position)
        self.unwritten += len(data)

    def _next_file(self) -> int:
        if len(self._starts) == _FILES:
            _file(self._folder, self._starts.popleft()).unlink()
        descriptor = os.open(_file(self._folder, self._offset), os.O_WRONLY | os.O_CREAT, 0o600)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._starts.append(self._offset)
        return descriptor


class Reading(NamedTuple):
    start: int
    """Past the offset asked for, if that has been dropped."""
    pieces: list[tuple[int, bytes]]
    end: int
    written: int


def read_spool(folder: Path, offset: int) -> Reading:
    starts = sorted(int(path.suffix[1:]) for path in folder.glob("output.*"))
    for start in [start for start in starts if start <= offset][-1:] + [start for start in starts if start > offset]:
        offset = max(offset, start)
        with contextlib.suppress(FileNotFoundError), _file(folder, start).open("rb") as file:
            pieces, size = _whole_frames(os.pread(file.fileno(), _READ_AT_ONCE, offset - start))
            return Reading(offset, pieces, offset + size, starts[-1] + _file(folder, starts[-1]).stat().st_size)
    return Reading(offset, [], offset, offset)


def spool_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("output.*"))


def _whole_frames(data: bytes) -> tuple[list[tuple[int, bytes]], int]:
    pieces, position = [], 0
    while (body := position + _HEADER.size) <= len(data):
        stream, length = _HEADER.unpack_from(data, position)
        if body + length > len(data):
            break
        position = body + length
        pieces.append((stream, data[body:position]))
    return pieces, position


def _file(folder: Path, start: int) -> Path:
    return folder / f"output.{start}"
