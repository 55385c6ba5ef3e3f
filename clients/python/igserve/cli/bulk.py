"""Work on many items at once, with the outcomes in their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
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
_ITEMS_IN_A_LIST, _CHARACTERS_IN_A_LIST = 16, 2000  # about a full window, so that one timeout suits both
_ROUNDS_AHEAD = 2  # so that a slow item neither idles the server at once, nor lets results pile up


def in_order(
    bar: ProgressBar,
    todo: Iterable[Item],
    work: Callable[[Item, ShowProgress], Result],
    concurrency: int,
    work_on_list: Callable[[list[Item]], Sequence[Result | Failure]] | None = None,
) -> Iterator[tuple[Item, Result | Failure]]:
    """A bad item's outcome is its error. An error that every item would meet is raised. Neighbouring short texts go to
    `work_on_list` together, if there is one."""

    def attempt(items: list[Item]) -> Iterable[tuple[Item, Result | Failure]]:
        shown = 0.0

        def show_progress(share: float) -> None:
            nonlocal shown
            bar.advance(share - shown)
            shown = share

        try:
            outcomes = work_on_list(items) if work_on_list and items[1:] else [work(items[0], show_progress)]
            return zip(items, outcomes, strict=True)
        except (CommandError, IgserveError) as error:
            if isinstance(error, IgserveError) and error.code in _ENDS_THE_RUN:
                raise
            return [(item, error) for item in items]
        finally:
            show_progress(len(items))

    threads, sent = ThreadPoolExecutor(concurrency), deque[Future[Iterable[tuple[Item, Result | Failure]]]]()
    try:
        for items in _in_lists(todo, _ITEMS_IN_A_LIST if work_on_list else 1):
            sent.append(threads.submit(attempt, items))
            if len(sent) == _ROUNDS_AHEAD * concurrency:
                yield from sent.popleft().result()
        yield from chain.from_iterable(map(Future.result, sent))
    except CommandError:  # the file is damaged from here on, and the rows before that are still answered
        yield from chain.from_iterable(map(Future.result, sent))
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # closing the client ends the calls in flight


def _in_lists(todo: Iterable[Item], most: int) -> Iterator[list[Item]]:
    """A page fills the server's passes alone, and a bad row needs no server."""
    items: list[Item] = []
    try:
        for item in todo:
            is_alone = item.is_page or item.problem or "text" not in item.cells
            if items and (is_alone or not _share_a_list([*items, item])):
                yield items
                items = []
            items.append(item)
            if is_alone or len(items) == most:
                yield items
                items = []
    except CommandError:
        yield from filter(None, [items])
        raise
    yield from filter(None, [items])


def _share_a_list(items: list[Item]) -> bool:
    characters = sum(len(cell) for item in items for cell in item.cells.values())
    return (
        characters <= _CHARACTERS_IN_A_LIST
        and len({(item.target, item.against, item.span_index) for item in items}) == 1
    )
