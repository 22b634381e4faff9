"""Searching the journal backwards, paging, and sharing answers."""

import random
import re
from contextlib import closing

import msgspec
import pytest
import trio

from makeway_daemon.service.feed import Feed
from makeway_daemon.service.filters import filter_of
from makeway_daemon.store import open_store
from makeway_daemon.store.interface import Batch
from makeway_daemon.web import history
from makeway_daemon.web.pages import Pages
from makeway_daemon.web.sharing import Shared
from makeway_protocol.control import Subscribe
from makeway_protocol.events import Ended
from tests.support.web import fetch, origin, sign_in


@pytest.mark.parametrize("budget", [2**14, 2**25])
async def test_searches_find_every_match_once_whatever_the_budget(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(history, "_BUDGET_BYTES", budget)
    monkeypatch.setattr(history, "_READ_BYTES", 2**11)
    rng, store, jobs = random.Random(budget), open_store(str(tmp_path)), {}
    feed, searcher = Feed("default", store), history.History(store)
    with store.claim(), closing(store.open_journal("default")) as journal:
        journal.start_writing()
        for _ in range(6):
            for _ in range(rng.choice([1, 40])):
                seqs = range(feed.latest + 1, feed.latest + 1 + rng.choice([0, 1, 5, 90]))
                jobs |= {seq: rng.choices(["common", "rare", "rarely"], [100, 1, 1])[0] for seq in seqs}
                events = [
                    Ended(seq, 0, "default", jobs[seq], "q", "failed", "x" * rng.choice([0, 300])) for seq in seqs
                ]
                journal.append(Batch(seqs.start, seqs.stop - 1, 0, msgspec.msgpack.encode(events), b"\x90"))
                feed.latest = seqs.stop - 1
            for job in ("common", "rare", "absent"):
                seen, before = [], None
                while before != 1:
                    found = await searcher.search(feed, filter_of(Subscribe(job=job)), before)
                    assert len(found.entries) <= history.ROWS
                    assert found.low < found.high or not feed.latest
                    seen, before = seen + [entry.seq for entry in found.entries], found.low + 1
                assert seen == [seq for seq in reversed(jobs) if jobs[seq] == job]


async def test_viewers_share_an_answer_for_longer_the_more_it_cost(autojump_clock):
    shared, made = Shared(0.5), []

    async def make():
        made.append(trio.current_time())
        await trio.sleep(0.25)
        return len(made)

    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(shared.get, "page", make)
    await trio.sleep(4)
    assert await shared.get("page", make) == (1, 5)
    await trio.sleep(1)
    assert await shared.get("page", make) == (2, 5)


def test_long_listings_come_in_pages_that_say_so(site):
    site.wire.call_all([("put_node", {"node": f"m{number}", "resources": {"cpu": 1}}) for number in range(600)])
    site.wire.call_all([("ask", {"job": f"j{number}", "tasks": [{"resources": {"cpu": 1}}]}) for number in range(150)])
    site.wire.call("why", job="j149")
    headers = sign_in(site.wire.call("dashboard")["url"])

    def rows_by_page(address, onward):
        while address:
            text = fetch(f"{origin(site)}/view/{address}", headers).text
            yield len(re.findall(r'<(?:tr|li) data-key|<a data-key="\w+" class', text))
            address = next(iter(re.findall(rf'data-key="{onward}" href="#(.*?)"', text)), "").replace("&amp;", "&")

    assert list(rows_by_page("nodes", "next")) == [500, 101]
    assert list(rows_by_page("jobs?state=running", "next")) == [100, 50]
    assert list(rows_by_page("events?type=submitted", "earlier")) == [100, 50]
    assert "The first 60 of 601" in fetch(f"{origin(site)}/view/overview", headers).text


def test_spaces_typed_around_a_filter_do_not_count():
    assert Pages.parse({"job": " train ", "queue": " "}) == Pages.parse({"job": "train"})
