"""Where an etcd store is. The password stays in its file, so these may be shown and passed to a worker."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class EtcdSettings:
    endpoints: tuple[str, ...]
    """Each is HOST:PORT."""
    prefix: str
    tls: bool = False
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None
    user: str | None = None
    password_file: str | None = None
    quota: int = 2**31
    compact: bool = True
    lease: int = 2
    advertise: str | None = None

    def __str__(self) -> str:
        return f"etcd://{','.join(self.endpoints)}/{self.prefix}"
