"""What is journalled beside the events, and never shown to a subscriber."""

from msgspec import Struct

from makeway_protocol.requests import Launch


class StoredLaunch(Struct, tag="launch"):
    job: str
    task: str
    launch: Launch


class Receipt(Struct, tag="receipt"):
    """A request with this id has acted."""

    user: str
    request_id: str
    seq: int


PrivateRecord = StoredLaunch | Receipt
