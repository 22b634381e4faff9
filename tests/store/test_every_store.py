"""What the service may rely on, whichever store is behind the interface."""

from contextlib import closing, contextmanager

import pytest

from makeway_daemon.store.interface import Batch, StoreError, Token


def batch(first, last=None, size=10):
    return Batch(first, first if last is None else last, float(first), bytes([first % 256]) * size, b"private")


@contextmanager
def writing(store, *batches):
    with closing(store.open_journal("main")) as journal:
        journal.start_writing()
        for one in batches:
            journal.append(one)
        yield journal


def take_snapshot(journal, *chunks):
    journal.begin_snapshot()
    for chunk in chunks:
        journal.add_snapshot_chunk(chunk)
    journal.finish_snapshot()


def recovered(store):
    with closing(store.open_journal("main")) as journal:
        return list(journal.snapshot()), list(journal.batches_since_snapshot())


def test_a_partition_is_stored_only_once_it_is_written(store):
    assert recovered(store) == ([], [])
    assert store.partitions() == []
    with writing(store) as journal:
        assert (journal.oldest_seq, journal.meta()) == (1, None)
    assert store.partitions() == ["main"]


def test_batches_and_meta_come_back(store):
    batches = [batch(1, 3), batch(4, 3), batch(4, size=3_000_000)]
    with writing(store) as journal:
        journal.append(batches[0], b"old")
        journal.append(batches[1], b"new")
        journal.append(batches[2])
    assert recovered(store) == ([], batches)
    with writing(store) as journal:
        assert journal.meta() == b"new"
        assert journal.bytes_since_snapshot == sum(len(one.events) + len(one.private) for one in batches)


def test_reading_starts_at_the_batch_that_holds_the_next_event(store):
    with writing(store, batch(1, 3), batch(4, 3), batch(4, 6), batch(7)):
        assert store.read("main", 0, 1000) == [batch(1, 3), batch(4, 6), batch(7)]
        assert store.read("main", 3, 1) == store.read("main", 5, 1) == [batch(4, 6)]
        assert store.read("main", 7, 1000) == []


def test_a_snapshot_covers_what_came_before_it_began(store):
    with writing(store, batch(1), batch(2)) as journal:
        journal.begin_snapshot()
        journal.add_snapshot_chunk(b"a")
        journal.append(batch(3))
        journal.add_snapshot_chunk(b"b")
        journal.finish_snapshot()
        assert journal.first_time_since_snapshot == 3
    assert recovered(store) == ([b"a", b"b"], [batch(3)])


def test_an_unfinished_snapshot_counts_for_nothing(store):
    with writing(store, batch(1)) as journal:
        take_snapshot(journal, b"first")
        journal.append(batch(2))
        journal.begin_snapshot()
        journal.add_snapshot_chunk(b"half")
        journal.add_snapshot_chunk(b"done")
    assert recovered(store) == ([b"first"], [batch(2)])
    with writing(store) as journal:
        take_snapshot(journal, b"second")
    assert recovered(store) == ([b"second"], [])


def test_trimming_goes_by_age_and_size_and_never_past_the_snapshot(store):
    def oldest_after_trimming(before, max_bytes):
        while journal.trim(before, max_bytes):
            pass
        return journal.oldest_seq

    with writing(store, *(batch(seq, size=93) for seq in range(1, 9))) as journal:
        assert oldest_after_trimming(100, 0) == 1
        take_snapshot(journal, b"state")
        journal.append(batch(9, size=93))
        assert oldest_after_trimming(3, 10_000) == 3
        assert oldest_after_trimming(0, 450) == 6
        assert store.read("main", 0, 1)[0].first_seq == 6
        assert oldest_after_trimming(100, 0) == 9
        take_snapshot(journal, b"later")
        assert oldest_after_trimming(100, 0) == 10
    with writing(store, batch(10)) as journal:
        assert journal.oldest_seq == 10
    assert recovered(store) == ([b"later"], [batch(10)])


def test_a_journal_has_one_writer(store):
    with writing(store, batch(1)), pytest.raises(StoreError, match="in use"), writing(store, batch(2)):
        pass
    assert recovered(store) == ([], [batch(1)])


def test_tokens(store):
    first, second = Token("a", b"1", 1.0, "one", groups=("g",)), Token("b", b"2", 2.0, "node:n", node="n")
    assert store.tokens.get("a") is None
    store.tokens.add(first)
    store.tokens.add(second)
    assert (store.tokens.all(), store.tokens.get("b")) == ([first, second], second)
    assert store.tokens.remove("a")
    assert not store.tokens.remove("a")
    assert store.tokens.ids() == {"b"}
