import os

from hypothesis import given, settings
from hypothesis import strategies as st

from makeway.agent.spool import SpoolWriter, read_spool, spool_size

LIMIT = 800


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 2), st.binary(min_size=30, max_size=90), st.booleans()), max_size=40))
def test_a_reader_gets_every_piece_in_order_or_is_told_of_a_gap(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("spool")
    writer, offset, unread = SpoolWriter(folder, LIMIT), 0, []
    for stream, data, reads in steps:
        writer.write(stream, data)
        unread.append((stream, data))
        assert spool_size(folder) <= LIMIT
        if reads and len(unread) % 12 in (0, 1):
            pieces, has_gap = [], read_spool(folder, offset).start > offset
            while (reading := read_spool(folder, offset)).pieces:
                pieces, offset = pieces + reading.pieces, reading.end
            assert pieces == unread[-len(pieces) :] and has_gap == (len(pieces) < len(unread))
            assert offset == reading.written
            unread = []


def test_a_frame_that_is_half_written_is_left_for_later(tmp_path):
    SpoolWriter(tmp_path, LIMIT).write(1, b"whole")
    [file] = tmp_path.iterdir()
    frame = file.read_bytes()
    file.write_bytes(frame + frame[:-1])
    assert read_spool(tmp_path, 0)[:3] == (0, [(1, b"whole")], len(frame))


def test_what_the_disk_does_not_take_is_counted(tmp_path):
    os.symlink("/dev/full", tmp_path / "output.0")
    writer = SpoolWriter(tmp_path, LIMIT)
    writer.write(1, b"lost")
    assert writer.unwritten == 4
