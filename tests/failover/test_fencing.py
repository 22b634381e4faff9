"""The journal on etcd, at the edges: former leaders, lost replies, and etcd's limits."""

import os
from contextlib import closing

import httpx
import pytest

from makeway_daemon.config import parse_config
from makeway_daemon.store.etcd_store import EtcdStore
from makeway_daemon.store.interface import Batch, Overrun, StoreError, StoreUnavailable


def batch(seq, size=10):
    return Batch(seq, seq, float(seq), os.urandom(size), b"private")


@pytest.fixture
def store(etcd):
    return EtcdStore(parse_config({"daemon": {"store": etcd.url(), "leader_lease": 600}}).daemon.store)


def elect(store):
    term = store.roster.seize(store.roster.grant(), "main")
    (journal := store.open_journal("main")).lead(term)
    return journal


def lead(store):
    (journal := elect(store)).start_writing()
    return journal


def stored(store):
    journal = store.open_journal("main")
    return list(journal.snapshot()), list(journal.batches_since_snapshot())


def test_a_former_leader_can_do_nothing_even_before_the_next_has_written(store):
    old = lead(store)
    old.append(batch(1))
    old.begin_snapshot()
    old.add_snapshot_chunk(b"state")
    old.finish_snapshot()
    old.begin_snapshot()
    old.confirm()
    elect(store)
    before = store.roster.view().revision
    for attempt in (
        old.confirm,
        lambda: old.append(batch(2)),
        lambda: old.append(batch(2, 2**20)),
        lambda: old.add_snapshot_chunk(b"stale"),
        old.finish_snapshot,
        old.begin_snapshot,
        lambda: old.trim(100, 0),
    ):
        with pytest.raises(StoreUnavailable, match="no longer leads"):
            attempt()
    assert not [one for one in store.etcd.under(store.etcd.key("")) if one.mod_revision > before]
    assert (stored(store), len(store.read("main", 0, 100))) == (([b"state"], []), 1)


def test_a_leader_that_has_not_followed_to_the_end_cannot_write(store):
    old, standby = lead(store), store.open_journal("main")
    old.append(last := batch(1))
    standby.lead(store.roster.seize(store.roster.grant(), "main"))
    with pytest.raises(StoreUnavailable):
        standby.start_writing()
    assert standby.follow() == [last]
    standby.start_writing()


def test_lost_replies_and_late_copies_change_nothing(store, monkeypatch):
    journal, post, sent = lead(store), httpx.Client.post, []

    def lose_each_first_reply(client, url, **options):
        response = post(client, url, **options)
        if options["content"] not in sent:
            sent.append(options["content"])
            raise httpx.ReadTimeout("lost")
        return response

    with monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "post", lose_each_first_reply)
        journal.append(batch(1))
        journal.begin_snapshot()
        journal.add_snapshot_chunk(b"state")
        journal.finish_snapshot()
        journal.append(last := batch(2))
    with httpx.Client(trust_env=False) as client:
        for content in sent:
            client.post(f"http://{store.etcd.settings.endpoints[0]}/v3/kv/txn", content=content).raise_for_status()
    assert stored(store) == ([b"state"], [last])


def test_more_than_etcd_takes_in_one_request(store):
    batches, chunk = [*map(batch, range(1, 600)), batch(600, 5 * 2**20)], os.urandom(2 * 2**20)
    journal = lead(store)
    journal.extend(batches)
    assert stored(store) == ([], batches)
    assert store.read("main", 0, 2**30) == batches
    journal.begin_snapshot()
    journal.add_snapshot_chunk(chunk)
    journal.finish_snapshot()
    while journal.trim(1000, 0):
        pass
    assert stored(store) == ([chunk], [])
    assert all(b"/snapshots/" in one.key for one in store.etcd.under(store.etcd.key("journals/"), keys_only=True))


def test_a_standby_that_was_overrun_is_told(store):
    journal, standby = lead(store), store.open_journal("main")
    journal.append(batch(1))
    journal.begin_snapshot()
    journal.finish_snapshot()
    journal.append(batch(2))
    assert journal.trim(1000, 0)
    with pytest.raises(Overrun):
        standby.follow()


@pytest.mark.parametrize(("head", "complaint"), [(b"\x91\x02", "newer makeway"), (b"\xc1", "damaged")])
def test_a_head_that_cannot_be_read_is_refused(store, etcd, head, complaint):
    etcd.post("kv/put", key=store.etcd.key("heads/main"), value=head)
    with pytest.raises(StoreError, match=complaint), closing(store.open_journal("main")):
        pass
