"""Who may call: where the server listens, TLS, and bearer keys."""

import hashlib
import hmac
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from igserve.addresses import is_loopback
from igserve.runtime.errors import UnauthenticatedError, UnsupportedError

_KEY = re.compile(r"[!-~]{16,}")


@dataclass(frozen=True)
class Security:
    keys: Sequence[str] | None = field(default=None, repr=False)  # None: calls need no key
    certificate: Path | None = None
    private_key: Path | None = None
    client_authority: Path | None = None
    allow_unauthenticated: bool = False

    def check(self, host: str, metrics_host: str | None) -> None:
        """Refuses settings that would protect less than they seem to."""
        if self.keys is not None and not (self.keys and all(map(_KEY.fullmatch, self.keys))):
            raise UnsupportedError("give at least one key, each of 16 or more ASCII characters and no spaces")
        if bool(self.certificate) != bool(self.private_key) or (self.client_authority and not self.certificate):
            raise UnsupportedError("TLS needs both --tls-cert and --tls-key")
        self._check_files()
        if self.allow_unauthenticated:
            return
        if not (is_loopback(host) or self.keys or self.client_authority):
            raise UnsupportedError(
                f"anyone who reaches {host!r} could call: use --keys-file, --tls-client-ca or --allow-unauthenticated"
            )
        if metrics_host is not None and not is_loopback(metrics_host):
            raise UnsupportedError(
                f"metrics take no key, so serving them on {metrics_host!r} needs --allow-unauthenticated"
            )

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.private_key):
            return None
        authority = self.client_authority.read_bytes() if self.client_authority else None
        pair = self.private_key.read_bytes(), self.certificate.read_bytes()
        return grpc.ssl_server_credentials([pair], authority, require_client_auth=authority is not None)

    def authenticate(self, authorization: str) -> None:
        """Digests are compared, and all of them, so the time shows neither a key's length nor its place."""
        if self.keys is None:
            return
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("this server needs a key: send `authorization: Bearer KEY`, or set IGSERVE_KEY")
        offered = _digest(key.strip())
        if not sum(hmac.compare_digest(offered, _digest(known)) for known in self.keys):
            raise UnauthenticatedError("the key is not one of this server's")

    def _check_files(self) -> None:
        """gRPC would say only that it cannot listen."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.private_key, password="")
            if self.client_authority:
                context.load_verify_locations(self.client_authority)
        except OSError as error:
            files = ", ".join(str(file) for file in (self.certificate, self.private_key, self.client_authority) if file)
            raise UnsupportedError(f"cannot use the TLS files {files}: {error.strerror}") from error


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
