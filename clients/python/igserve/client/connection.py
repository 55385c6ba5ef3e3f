"""How a client reaches its server: the channel, the key, and when a failed call is tried again."""

import math
import os
import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, TypedDict

import grpc

from igserve.addresses import is_loopback
from igserve.client.errors import IgserveError, from_rpc_error, invalid

DEFAULT_ADDRESS = "127.0.0.1:50051"

_CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", -1),  # a long page's reply passes the default 4 MiB; the server bounds it
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.lb_policy_name", "round_robin"),  # over all of a name's addresses
    ("grpc.keepalive_time_ms", 20_000),  # so that proxies keep a long, silent call, and a vanished server is noticed
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_STOPPING_SECONDS = 2  # a server that stops says so for a moment before its port closes
_SHORTEST_PAUSE = 0.01
_PAUSES_WITHOUT_HINT = (0.05, 0.2, 0.5)  # enough to reach another server, and soon over if there is none


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. Without `ca`, the public authorities are trusted. The other two are for mutual TLS."""

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    private_key: str | os.PathLike[str] | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.certificate) != bool(self.private_key):
            raise invalid("mutual TLS needs both a certificate and its private key")
        files = self.ca, self.private_key, self.certificate
        try:
            return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        except OSError as error:
            raise invalid(f"cannot read {error.filename}: {error.strerror}") from error


class ConnectionSettings(TypedDict, total=False):
    key: str | None
    tls: Tls | bool | None
    retry_seconds: float


class Connection:
    def __init__(
        self, address: str, key: str | None = None, tls: Tls | bool | None = None, retry_seconds: float = 60
    ) -> None:
        if key is not None and not re.fullmatch("[!-~]+", key):
            raise invalid("a key is made of ASCII characters, with no spaces")
        self.address, self._retry_seconds, self._is_local = address, retry_seconds, _is_local(address)
        self.is_closed = False
        self._last_unavailable = -math.inf
        self.metadata = () if key is None else (("authorization", f"Bearer {key}"),)
        if tls is None:  # a key leaves the machine in the clear only if that is asked for
            tls = key is not None and not self._is_local
        self._tls = Tls() if tls is True else tls

    def open(self, api: ModuleType) -> Any:
        """`api` is `grpc` or `grpc.aio`."""
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not self._is_local))]
        if self._tls:
            return api.secure_channel(self.address, self._tls.credentials(), options)
        return api.insecure_channel(self.address, options)

    def translate(self, error: grpc.RpcError) -> IgserveError:
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            self._last_unavailable = time.monotonic()
        return from_rpc_error(error, self.address, time.monotonic() < self._last_unavailable + _STOPPING_SECONDS)

    def attempts(self, timeout: float | None) -> Iterator["Attempt"]:
        """Every call is safe to repeat. When there is to be no further attempt, this raises the last one's error."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pause, paused, unhinted = 0.0, 0.0, iter(_PAUSES_WITHOUT_HINT)
        while True:
            left = None if timeout is None else deadline - time.monotonic() - pause
            yield (attempt := Attempt(self, pause, {"timeout": left, "metadata": self.metadata}))
            assert attempt.error is not None
            if self.is_closed:
                raise IgserveError(grpc.StatusCode.CANCELLED, "the client was closed")
            wait = attempt.error.retry_seconds
            if wait is None and attempt.error.code == grpc.StatusCode.UNAVAILABLE:
                wait = next(unhinted, None)
            pause = max(wait or 0, _SHORTEST_PAUSE) * random.uniform(1, 1.5)  # so that callers do not return together
            paused += pause
            if wait is None or paused > self._retry_seconds or time.monotonic() + pause > deadline:
                raise attempt.error


@dataclass
class Attempt:
    """As a context, it keeps gRPC's error in place of raising it."""

    connection: Connection
    pause: float  # before it
    arguments: dict[str, Any]  # for the stub
    error: IgserveError | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if isinstance(error, grpc.RpcError):
            self.error = self.connection.translate(error)
        return self.error is not None


def _is_local(address: str) -> bool:
    return all(is_loopback(part.rpartition(":")[0]) for part in re.sub("^ipv[46]:", "", address).split(","))
