import asyncio
import json
import time
from xml.etree import ElementTree

import pytest

from igserve.client import calls
from igserve.client.connection import Connection
from igserve.client.load.summary import Objective, Summary
from igserve.client.load.traffic import Bounds, Sample, Traffic

QUICK = "--warm-up", 0, "--seconds", 60


def stages(output):
    return [json.loads(line) for line in output.splitlines()]


def test_a_sweep_explains_by_default_and_draws_its_plot(ask, tmp_path):
    flags = "--concurrency", "1,4", "--calls", 12, "--json", "--plot", tmp_path / "plot.svg"
    status, output, _ = ask("loadtest", "--model", "visible", *QUICK, *flags)
    assert status == 0
    for stage, callers in zip(stages(output), (1, 4), strict=True):
        assert (stage["concurrency"], stage["calls"], list(stage["rpcs"]), stage["errors"]) == (
            callers,
            12,
            ["Explain"],
            {},
        )
        assert stage["throughput"] == pytest.approx(12 / stage["seconds"])
        assert 0 < stage["server_ms"]["compute"] < sum(stage["server_ms"].values()) < stage["p99_ms"]
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}circle")) == 6


def test_the_rule_and_its_steps_reach_the_server(ask):
    flags = "loadtest", "--model", "bert", "--calls", 2, "--concurrency", 1, "--json", "--steps", 1, *QUICK, "--rule"
    assert stages(ask(*flags, "secant")[1])[0]["errors"] == {}
    assert "steps must be at least 2" in ask(*flags, "riemann_trapezoid")[2]


def test_an_open_loop_sends_any_mix_and_counts_errors_by_code(ask, tmp_path):
    (tmp_path / "rows.csv").write_text(f"text,pair\na dog,a\n{'a ' * 600},a\n")
    flags = "--model", "bert", "--file", tmp_path / "rows.csv", "--rate", 200, "--calls", 80, *QUICK
    mix = "--mix", "predict=3,embed,attend,explain_stream,inspect,models"
    status, output, complaint = ask("loadtest", *flags, *mix, "--json")
    (stage,) = stages(output)
    assert (status, stage["calls"], len(stage["rpcs"])) == (0, 80, 6)
    for name in "Predict", "Embed", "Attend", "ExplainStream":
        assert stage["rpcs"][name]["errors"] == {"INVALID_ARGUMENT": stage["rpcs"][name]["calls"] // 2}
    assert "too long" in complaint
    assert "  Predict" in ask("loadtest", *flags, *mix)[1]


@pytest.mark.parametrize(("slo", "expected"), [("p99=60s,throughput=0.01", 0), ("p50<0.001ms", 1), ("p95=5", 2)])
def test_the_objective_sets_the_exit_status(ask, slo, expected):
    assert ask("loadtest", "--model", "bert", "--mix", "predict", "--calls", 3, *QUICK, "--slo", slo)[0] == expected


def test_a_stage_ends_on_time(ask):
    output = ask("loadtest", "--model", "bert", "--rate", 0.001, "--seconds", 0.1, "--warm-up", 0, "--json")[1]
    assert stages(output)[0]["calls"] == 0


def test_latency_counts_from_the_planned_time_even_if_the_sender_is_late(client):
    async def stalled():
        traffic = Traffic(Connection(client.address), [(1, [calls.list_models(10)])])
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        samples = await traffic.open_loop(1000, Bounds(10, 20))
        await traffic.close()
        return samples

    assert min(sample.seconds for sample in asyncio.run(stalled())) > 0.4


def test_percentiles_are_of_the_successes_and_failures_miss_a_latency_objective():
    samples = [Sample("Explain", n / 1000, "OK") for n in range(200, 0, -1)] + [Sample("Explain", 9, "UNAVAILABLE")]
    summary = Summary.of(samples, seconds=4)
    assert (summary.p50_ms, summary.p95_ms, summary.p99_ms, summary.throughput) == pytest.approx((100, 190, 198, 50))
    assert [objective.is_met_by(summary) for objective in Objective.parse_all("p99=1s")] == [True, False]
    assert [objective.is_met_by(summary) for objective in Objective.parse_all("p99=1s, errors=1%")] == [True, True]
