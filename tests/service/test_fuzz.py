"""Whatever the input, our parsers give a value within bounds or a refusal."""

import contextlib
import itertools

import msgpack
import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from makeway_daemon.service import rpc
from makeway_protocol import limits
from makeway_protocol.durations import parse_duration
from makeway_protocol.errors import Invalid, LimitExceeded
from makeway_protocol.framing import Splitter
from makeway_protocol.quantities import WHOLE, parse_quantity
from makeway_protocol.requests import Ask, PutNode, Task
from makeway_protocol.selectors import parse_selector

fuzz = settings(max_examples=100, deadline=None, derandomize=True, database=None)
numbers = st.integers() | st.floats()
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
keys = st.sampled_from(Ask.__struct_fields__ + Task.__struct_fields__ + PutNode.__struct_fields__) | scalars
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8)


@fuzz
@given(st.sampled_from(["cpu", "memory"]), numbers | st.text() | st.text("0123456789.eE+- mkMGiB", max_size=12))
@example("cpu", "1e999")
@example("cpu", "\N{ARABIC-INDIC DIGIT THREE}")
def test_quantities(resource, value):
    with contextlib.suppress(Invalid):
        amount = parse_quantity(resource, value)
        assert type(amount) is int and 0 <= amount <= limits.QUANTITY * WHOLE


@fuzz
@given(st.integers(0, 10**18))
def test_thousandths_are_exact(amount):
    assert (
        parse_quantity("cpu", f"{amount}m") == parse_quantity("cpu", f"{amount // 1000}.{amount % 1000:03}") == amount
    )


@fuzz
@given(numbers | st.text() | st.text("0123456789. wdhms", max_size=30))
def test_durations(value):
    with contextlib.suppress(Invalid):
        assert 0 <= parse_duration(value, "grace") <= limits.DURATION


@fuzz
@given(st.text() | st.lists(st.sampled_from(["a", "b", " ", "!", "=", " in ", " notin ", "(", ")", ","])).map("".join))
def test_selectors(text):
    with contextlib.suppress(Invalid):
        selector = parse_selector(text)
        assert selector.key and all(part in text for part in (selector.key, *(selector.values or ())))


def split(stream, cuts, max_bytes=2**20):
    splitter, edges = Splitter(max_bytes), [0, *sorted(cut % (len(stream) + 1) for cut in cuts), len(stream)]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    return [message for piece in pieces for message in splitter.feed(piece)], splitter.pending_bytes


@fuzz
@given(st.lists(values.map(msgpack.packb), max_size=5), st.lists(st.integers(0)))
def test_messages_are_found_wherever_the_stream_is_cut(messages, cuts):
    assert split(b"".join(messages), cuts) == (messages, 0)


@fuzz
@given(st.binary(), st.lists(st.integers(0)))
def test_no_byte_of_garbage_goes_missing(stream, cuts):
    with contextlib.suppress(Invalid, LimitExceeded):
        messages, pending = split(stream, cuts)
        assert b"".join(messages) == stream[: len(stream) - pending]


@pytest.mark.parametrize("stream", [b"\xdb\xff\xff\xff\xff" + bytes(200), msgpack.packb("x" * 200), b"\x91" * 2000])
def test_a_message_past_a_limit_is_refused_before_it_is_whole(stream):
    with pytest.raises(LimitExceeded):
        split(stream, [], max_bytes=100)


@fuzz
@given(
    st.sampled_from([Ask, PutNode]),
    st.dictionaries(keys, values, max_size=2),
    st.dictionaries(keys, values, max_size=2),
)
def test_parameters(kind, fields, task):
    valid = {"job": "j", "tasks": [task]} if kind is Ask else {"node": "n"}
    with contextlib.suppress(Invalid):
        assert isinstance(rpc.parse_params(msgspec.Raw(msgpack.packb([valid | fields])), kind), kind)
