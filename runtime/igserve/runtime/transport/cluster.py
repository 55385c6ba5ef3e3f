"""Joins a Ray cluster, or starts a private one. Ray reads its settings when it is imported, so that comes last."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from igserve.runtime.errors import UnsupportedError

# The replicas' lines come through as they are written. Serve's own go to Ray's log files.
_PLAIN_LOGS = {"RAY_DISABLE_WORKER_LOG_PREFIX": "1", "RAY_DEDUP_LOGS": "0", "RAY_SERVE_LOG_TO_STDERR": "0"}


@contextmanager
def ray_cluster(address: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        if not address:
            _keep_ray_private(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for name, value in _PLAIN_LOGS.items():
            os.environ.setdefault(name, value)
        import ray

        try:
            ray.init(address or "local", include_dashboard=None if address else False, logging_level=logging.WARNING)
        except ConnectionError as error:
            raise UnsupportedError(f"no Ray cluster answers at {address}") from error
        stack.callback(ray.shutdown)
        if not address and (host := ray.nodes()[0]["NodeManagerAddress"]) != "127.0.0.1":
            raise UnsupportedError(f"Ray {ray.__version__} listens on {host}, and not on loopback; install Ray 2.61")
        yield


def _keep_ray_private(home: Path) -> None:
    """Whoever reaches Ray's ports can run code, so they stay on loopback, behind a token."""
    # Unless it finds this file, Ray asks the clouds' metadata addresses where it is, even with usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(home),
        PYTHONUSERBASE=site.getuserbase(),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this is what selects loopback
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(),
    )
