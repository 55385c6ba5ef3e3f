"""Work on many items at once, with the outcomes in their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from grpc import StatusCode

from igserve.cli.errors import CommandError
from igserve.cli.items import Item
from igserve.cli.progress import ProgressBar
from igserve.client import IgserveError

Result = TypeVar("Result")
Failure = CommandError | IgserveError
ShowProgress = Callable[[float], None]  # takes the share of its item that is done

_ENDS_THE_RUN = {
    StatusCode.NOT_FOUND,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNAVAILABLE,
}
_ROUNDS_AHEAD = 2  # so that a slow item neither idles the server at once, nor lets results pile up


def in_order(
    bar: ProgressBar, todo: Iterable[Item], work: Callable[[Item, ShowProgress], Result], concurrency: int
) -> Iterator[tuple[Item, Result | Failure]]:
    """A bad item's outcome is its error. An error that every item would meet is raised."""

    def attempt(item: Item) -> tuple[Item, Result | Failure]:
        shown = 0.0

        def show_progress(share: float) -> None:
            nonlocal shown
            bar.advance(share - shown)
            shown = share

        try:
            return item, work(item, show_progress)
        except (CommandError, IgserveError) as error:
            if isinstance(error, IgserveError) and error.code in _ENDS_THE_RUN:
                raise
            return item, error
        finally:
            show_progress(1)

    threads, sent = ThreadPoolExecutor(concurrency), deque[Future[tuple[Item, Result | Failure]]]()
    try:
        for item in todo:
            sent.append(threads.submit(attempt, item))
            if len(sent) == _ROUNDS_AHEAD * concurrency:
                yield sent.popleft().result()
        yield from map(Future.result, sent)
    except CommandError:  # the file is damaged from here on, and the rows before that are still answered
        yield from map(Future.result, sent)
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # closing the client ends the calls in flight
