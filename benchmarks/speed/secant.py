"""The secant rule, beside Captum, Predict and the adaptive rule."""

from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.data import DEBERTA, Workbench
from benchmarks.speed.effort import CALLERS, Effort
from benchmarks.speed.explain import CAPTUM, PRECISIONS, STEPS, contest_on
from benchmarks.timing import calls_per_second, print_timings, time_in_turns
from igserve.client import Client, Input, calls

SECANT, EXACT = {"rule": "secant"}, {"rule": "secant", "precision": "float32"}
_SEED = 17
_WINDOWS = 6
_AUTOCAST = "bfloat16" in PRECISIONS
_BEST_CAPTUM = f"Captum, {STEPS} steps{', bfloat16 autocast' * _AUTOCAST}"


def compare(bench: Workbench, effort: Effort) -> None:
    for part in _windows, _pairs, _deberta:
        part(bench, effort)


def _windows(bench: Workbench, effort: Effort) -> None:
    pages = bench.pages("test", 3 * _WINDOWS, _SEED)
    with contest_on(bench, "markuplm-pages", pages[:1]) as contest:
        client, steps = contest.client, effort.window_steps
        pages = [page for page in pages if client.inspect(page).coverage.windows_total > 1][:_WINDOWS]
        assert contest.lengths == [512]
        _print_deltas(client, pages, max_windows=1)
        _race(
            "A full window",
            effort,
            {
                _BEST_CAPTUM: (contest.best_captum((1, 2, 4), steps, effort.rounds, _AUTOCAST), steps / STEPS),
                "Predict": _one_by_one(client.predict, pages, max_windows=1),
                "Secant rule": _one_by_one(client.explain, pages, max_windows=1, **SECANT),
                "Secant rule, float32": _one_by_one(client.explain, pages, max_windows=1, **EXACT),
            },
        )
        windows = sum(len(each.windows) for each in client.predict(pages[:2]))
        whole = {
            "Predict": (partial(client.predict, pages[:2]), windows),
            "Secant rule": (partial(client.explain, pages[:2], **SECANT), windows),
        }
        _race(f"Whole pages, for each of {windows} windows", effort, whole)
        largest = max(bench.pages("train", 25 * effort.pages), key=lambda page: len(page.html))
        explanation = client.explain(largest, **SECANT)
        print(f"The largest page: {len(largest.html):,} characters, {len(explanation.prediction.windows)} windows")


def _pairs(bench: Workbench, effort: Effort) -> None:
    """All get the same pairs, and the secant rule gets them several times over."""
    pairs = bench.pairs("test", effort.pairs // 6, _SEED)
    with contest_on(bench, "bert-nli", pairs) as contest:

        def callers(repeats: int, **options: object) -> tuple[Callable[[], object], float]:
            prepared, count = [calls.explain(pair, options) for pair in pairs], repeats * len(pairs)
            return partial(calls_per_second, contest.client.address, prepared, CALLERS, 600, count), count

        _print_deltas(contest.client, pairs)
        contenders = {
            _BEST_CAPTUM: (contest.best_captum((10, 25, 50), STEPS, effort.rounds, _AUTOCAST), len(pairs)),
            f"Adaptive rule, {CALLERS} callers": callers(1),
            f"Secant rule, {CALLERS} callers": callers(4, **SECANT),
            "The same in float32": callers(4, **EXACT),
            "Secant rule, one list": (partial(contest.client.explain, 4 * pairs, **SECANT), 4 * len(pairs)),
            "Secant rule, one caller": _one_by_one(contest.client.explain, pairs, **SECANT),
        }
        _race("bert-nli: a pair", effort, contenders)


def _deberta(bench: Workbench, effort: Effort) -> None:
    pairs = bench.pairs("test", effort.explained_pairs, _SEED)
    with contest_on(bench, DEBERTA, pairs) as contest:
        _print_deltas(contest.client, pairs)
        contenders = {
            CAPTUM: (contest.best_captum((10, 25, 50), STEPS, effort.rounds, autocast=False), len(pairs)),
            "Secant rule, one caller": _one_by_one(contest.client.explain, pairs, **SECANT),
            "The same in float32": _one_by_one(contest.client.explain, pairs, **EXACT),
            "Secant rule, one list": (partial(contest.client.explain, pairs, **SECANT), len(pairs)),
        }
        _race(f"{DEBERTA}: a pair", effort, contenders)


def _one_by_one(call: Callable, inputs: Sequence[Input], **options: object) -> tuple[Callable[[], object], float]:
    return lambda: [call(item, **options) for item in inputs], len(inputs)


def _race(title: str, effort: Effort, contenders: dict[str, tuple[Callable[[], object], float]]) -> None:
    """Each has its number of jobs, and the first is the reference."""
    timed = time_in_turns({name: run for name, (run, _) in contenders.items()}, effort.rounds)
    seconds = {name: [each / jobs for each in timed[name]] for name, (_, jobs) in contenders.items()}
    print_timings(title, seconds, next(iter(contenders)))


def _print_deltas(client: Client, inputs: Sequence[Input], **options: object) -> None:
    for rule in SECANT, EXACT:
        answers = client.explain(inputs, **rule, **options)
        worst = max(abs(each.delta) / each.absolute_total for each in answers)
        print(f"The worst delta of {len(answers)}, in {answers[0].precision}: {worst:.1e} of the absolute sum")
