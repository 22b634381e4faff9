"""A bare msgpack-RPC client, which shares no code with the SDK and neither retries nor reconnects."""

import contextlib
import itertools
import socket
import ssl
import threading
import time
from collections import deque

import msgpack

from makeway_protocol.addresses import parse_address
from makeway_protocol.errors import Unavailable, from_wire

PATIENCE = 60


class Wire:
    def __init__(self, address, ca=None):
        scheme, location, port = parse_address(address)
        if scheme == "unix":
            self.socket = socket.socket(socket.AF_UNIX)
            try:
                self.socket.connect(location)
            except OSError:
                self.socket.close()
                raise
        else:
            self.socket = socket.create_connection((location, port))
        self.socket.settimeout(PATIENCE)
        if scheme == "tls":
            self.socket = ssl.create_default_context(cafile=ca).wrap_socket(self.socket, server_hostname=location)
        self.unread_events = deque()
        self.notifications = []
        """All but those of events, as (method, params)."""
        self._replies = {}
        self._ids = itertools.count(1)
        self._unpacker = msgpack.Unpacker(max_buffer_size=2**30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, method, **params):
        """Returns the request's id, for `result`."""
        self.socket.sendall(msgpack.packb([0, request_id := next(self._ids), method, [params]]))
        return request_id

    def result(self, request_id):
        """Raises the daemon's refusal as a MakewayError."""
        while request_id not in self._replies:
            self.receive()
        error, result = self._replies.pop(request_id)
        if error is not None:
            raise from_wire(*error)
        return result

    def call(self, method, **params):
        return self.result(self.send(method, **params))

    def call_all(self, requests):
        """Pipelines (method, params) pairs, and returns their results."""
        messages = [[0, next(self._ids), method, [params]] for method, params in requests]
        sender = threading.Thread(target=self.socket.sendall, args=[b"".join(map(msgpack.packb, messages))])
        sender.start()
        try:
            return [self.result(message[1]) for message in messages]
        finally:
            sender.join()

    def ask(self, job, count=1, resources=None, **fields):
        return self.call("ask", job=job, tasks=[{"count": count, "resources": resources or {"cpu": 1}}], **fields)

    def next_event(self):
        while not self.unread_events:
            self.receive()
        return self.unread_events.popleft()

    def event(self, **fields):
        """Skips to the next event that has these values."""
        while not fields.items() <= (event := self.next_event()).items():
            pass
        return event

    def events_through(self, seq):
        events = [self.next_event()]
        while events[-1]["seq"] < seq:
            events.append(self.next_event())
        return events

    def history(self, partition="default", **filters):
        """Subscribes from the first event, and returns those so far."""
        latest = self.call("subscribe", partition=partition, after={partition: 0}, **filters)["latest"][partition]
        self.unread_events.clear()
        if not filters:
            return self.events_through(latest)
        self.notifications.clear()
        while self.notification("cursor")[0][partition] < latest:
            pass
        return list(self.unread_events)

    def notification(self, method):
        """The parameters of the next one of this kind."""
        while True:
            while self.notifications:
                if (notification := self.notifications.pop(0))[0] == method:
                    return notification[1]
            self.receive()

    def receive(self):
        """Takes in one message, or raises ConnectionError."""
        while (message := next(self._unpacker, None)) is None:
            if not (data := self.socket.recv(2**16)):
                raise ConnectionError("the daemon closed the connection")
            self._unpacker.feed(data)
        if message[0] == 1:
            self._replies[message[1]] = message[2:]
        elif message[1] == "events":
            self.unread_events += message[2]
        else:
            self.notifications.append((message[1], message[2]))

    def messages_until_closed(self):
        """Reads to the end of the connection, and returns the notifications."""
        with contextlib.suppress(ConnectionError):
            while True:
                self.receive()
        return self.notifications

    def when_available(self, method, **params):
        """Repeats the request for as long as its partition is being restarted."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self.call(method, **params)
            except Unavailable:
                assert time.monotonic() < deadline, "the partition did not come back"
                time.sleep(0.02)
