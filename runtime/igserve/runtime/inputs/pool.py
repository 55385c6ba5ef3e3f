"""Reads each input where it holds up the fewest others."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import TypeVar

from igserve.runtime.errors import UnavailableError
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_INLINE_BYTES = 4_000  # under a millisecond of work, which a hop to a thread would double
_THREAD_BYTES = 64_000  # parsing holds the GIL, and past this size every device pass would feel it
_MAX_PROCESSES = 4
_RETRY_SECONDS = 15  # long, so that a page which kills its process is tried only a few times
_GRACE_SECONDS = 0.3  # for a page whose caller has gone; a new process costs about as much
_NICENESS = 10  # device passes and health checks come first


class ReaderPool:
    def __init__(self, readers: dict[str, Reader]) -> None:
        self._readers = readers
        page_readers = {name: reader for name, reader in readers.items() if reader.format.pages}
        self._workers = [_Worker(page_readers) for _ in range(min(_MAX_PROCESSES, os.cpu_count() or 1))]
        self._idle = asyncio.LifoQueue[_Worker]()  # so that a further process starts only when it is needed
        for worker in self._workers:
            self._idle.put_nowait(worker)

    async def run(
        self, model: str, task: Callable[..., Result], item: pb.Input, *rest: object, more_bytes: int = 0
    ) -> Result:
        """Gives `task(the model's reader, item, *rest)`, which reads the item and `more_bytes`."""
        reader, size = self._readers[model], item.ByteSize() + more_bytes
        if size <= _INLINE_BYTES:
            return task(reader, item, *rest)
        if size <= _THREAD_BYTES or not reader.format.pages:
            return await asyncio.to_thread(task, reader, item, *rest)
        worker = await self._idle.get()
        running = asyncio.create_task(worker.run(model, task, item, *rest))
        running.add_done_callback(lambda _: self._idle.put_nowait(worker))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            running.add_done_callback(lambda _: running.cancelled() or running.exception())  # no one else will read it
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, running.cancel)
            raise

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    """A process with an executor of its own, so that it can be killed alone. It starts when it is first needed."""

    def __init__(self, readers: dict[str, Reader]) -> None:
        self._readers = readers
        self._executor: ProcessPoolExecutor | None = None
        self._starting: asyncio.Future[tuple[ProcessPoolExecutor, int]] | None = None

    async def run(self, model: str, task: Callable[..., Result], *arguments: object) -> Result:
        """Cancelling it kills the process, as nothing else stops a tokenizer or a regular expression."""
        try:
            executor, pid = await asyncio.shield(self._start())
            try:
                return await asyncio.wrap_future(executor.submit(_run_in_worker, model, task, *arguments))
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                self.stop()
                raise
        except BrokenProcessPool as error:
            self.stop()
            raise UnavailableError("the process that was parsing the page was killed", _RETRY_SECONDS) from error

    def stop(self) -> None:
        if self._executor:
            self._executor.shutdown(wait=False)
        self._executor = self._starting = None

    def _start(self) -> asyncio.Future[tuple[ProcessPoolExecutor, int]]:
        """Gives the executor and its process's id. A start outlives the call that began it."""
        if self._starting is None:
            context = multiprocessing.get_context("spawn")  # a fork hangs once gRPC has started
            executor = self._executor = ProcessPoolExecutor(1, context, _start_worker, (self._readers,))
            loop = asyncio.get_running_loop()
            self._starting = loop.run_in_executor(None, lambda: (executor, executor.submit(os.getpid).result()))
        return self._starting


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
