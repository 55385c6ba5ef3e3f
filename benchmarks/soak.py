"""Mixed calls, some malformed and some cancelled, each checked against its serial answer. Tests use it too."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import grpc
import numpy as np

from benchmarks.peers import relative_error
from benchmarks.synthetic import WORDS
from igserve.client import AsyncClient, IgserveError, Page, Pair, Text

CALLERS = 16
RIGHT, REFUSED, CANCELLED = "equal to the serial answer", "refused, as it should be", "cancelled"


async def _numbers(client: AsyncClient, kind: str, item: Page | Pair, model: str) -> np.ndarray:
    match kind:
        case "predict":
            return np.array((await client.predict(item, model=model)).logits)
        case "explain":
            return np.array([t.score for t in (await client.explain(item, model=model, levels=["token"])).tokens])
        case "stream":
            *_, last = [update async for update in client.explain_stream(item, model=model, steps=8, levels=["word"])]
            return np.array([word.score for word in last.explanation.words])
        case "attend":
            return (await client.attend(item, model=model)).weights
        case "embed":
            return (await client.embed(item, model=model, layer=1)).vectors
    return np.array([token.id for token in (await client.inspect(item, model=model)).tokens])


async def soak(address: str, text_model: str, page_model: str, calls: int, seed: int = 0) -> Counter[str]:
    """Counts the calls by what became of them."""
    draw, outcomes = random.Random(seed), Counter[str]()

    def words() -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(1, 25)))

    inputs = [(Pair(words(), words()), text_model) for _ in range(8)]
    inputs += [(Page(f"<ul><li>{words()}<li><b>{words()}</b></ul>"), page_model) for _ in range(8)]
    kinds = "predict", "explain", "stream", "attend", "embed", "inspect"
    async with AsyncClient(address) as client, grpc.aio.insecure_channel(address) as channel:
        serial = {(kind, *each): await _numbers(client, kind, *each) for kind in kinds for each in inputs}
        malformed: list[Callable[[], Awaitable[object]]] = [
            partial(client.explain, Text(""), model=text_model),
            partial(client.explain, Text("a"), model=text_model, target="nope"),
            partial(client.predict, Pair("a " * 600, "a"), model=text_model),
            partial(client.attend, Text("a"), model=text_model, layers=[99]),
            partial(client.embed, Page(b"\x00\x01\x02\xff" * 9), model=page_model),
            partial(client.inspect, Text("a"), model=page_model),
            partial(channel.unary_unary("/igserve.v1.ExplainerService/Explain"), b"\xff\xff\xff"),
        ]

        async def one_call() -> str:
            lot, key = draw.random(), draw.choice(list(serial))
            if lot < 0.1:
                try:
                    await draw.choice(malformed)()
                except (IgserveError, grpc.RpcError) as error:
                    code = error.code if isinstance(error, IgserveError) else error.code()
                    return REFUSED if code == grpc.StatusCode.INVALID_ARGUMENT else code.name
                return "malformed, but answered"
            task = asyncio.create_task(_numbers(client, *key))
            await asyncio.wait([task], timeout=draw.uniform(0, 0.01) if lot < 0.2 else 120)
            if task.cancel():
                return CANCELLED if lot < 0.2 else "hung"
            if error := task.exception():
                return repr(error)
            return (
                RIGHT
                if relative_error(task.result(), serial[key]) < (0.02 if key[0] == "explain" else 1e-3)
                else "wrong"
            )

        async def caller(tickets: object) -> None:
            for _ in tickets:
                outcome = await one_call()
                outcomes[outcome] += 1

        tickets = iter(range(calls))
        await asyncio.gather(*(caller(tickets) for _ in range(CALLERS)))
    return outcomes


async def calls_around(
    event: Callable[[], object], client: AsyncClient, seconds: float, **options: object
) -> Counter[str]:
    """Keeps calling, from `seconds` before the event until as long after it. Counts the calls by status."""
    codes, is_over = Counter[str](), asyncio.Event()

    async def caller(ask: Callable[..., Awaitable[object]]) -> None:
        while not is_over.is_set():
            try:
                await ask(Pair("a dog runs in the field", "the man sleeps"), timeout=120, **options)
                codes["OK"] += 1
            except IgserveError as error:
                codes[error.code.name] += 1
                await asyncio.sleep(0.01)

    callers = asyncio.gather(*map(caller, [client.explain] * CALLERS + [client.predict] * 4 * CALLERS))
    await asyncio.sleep(seconds)
    event()
    await asyncio.sleep(seconds)
    is_over.set()
    await callers
    return codes
