"""Reads each input where it holds up the fewest others."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from igserve.runtime.errors import UnavailableError
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_INLINE_BYTES = 4_000  # under a millisecond of work, which a hop to a thread would double
_THREAD_BYTES = 64_000  # parsing holds the GIL, and past this size every device pass would feel it
_MAX_PROCESSES = 4
_RETRY_SECONDS = 15  # long, so that a page which kills its process is tried only a few times
_NICENESS = 10  # device passes and health checks come first


class ReaderPool:
    def __init__(self, readers: dict[str, Reader]) -> None:
        self._readers = readers
        self._processes = self._new_processes()

    async def run(self, model: str, task: Callable[..., Result], item: pb.Input, *rest: object) -> Result:
        """Gives `task(the model's reader, item, *rest)`."""
        reader, size = self._readers[model], item.ByteSize()
        if size <= _INLINE_BYTES:
            return task(reader, item, *rest)
        if size <= _THREAD_BYTES or not reader.format.pages:
            return await asyncio.to_thread(task, reader, item, *rest)
        processes = self._processes
        try:
            # From a thread, since submitting may start a process, and wait for it.
            future = await asyncio.to_thread(processes.submit, _run_in_worker, model, task, item, *rest)
            return await asyncio.wrap_future(future)
        except BrokenProcessPool as error:
            if processes is self._processes:  # a worker was killed, which must not fail every later page too
                self._processes = self._new_processes()
            raise UnavailableError("the process that was parsing the page was killed", _RETRY_SECONDS) from error

    def close(self) -> None:
        self._processes.shutdown(cancel_futures=True)

    def _new_processes(self) -> ProcessPoolExecutor:
        """They start when first needed. They are spawned, as a fork hangs once gRPC has started."""
        page_readers = {name: reader for name, reader in self._readers.items() if reader.format.pages}
        count = min(_MAX_PROCESSES, os.cpu_count() or 1)
        return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (page_readers,))


_worker_readers: dict[str, Reader] = {}


def _start_worker(readers: dict[str, Reader]) -> None:
    _worker_readers.update(readers)
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the server ends its own workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(model: str, task: Callable[..., Result], *arguments: object) -> Result:
    return task(_worker_readers[model], *arguments)
