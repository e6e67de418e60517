"""`weir simulate --prometheus` against a real Prometheus, whose history is made up."""

import json
import os
import shlex
import subprocess
import time

import pytest

from benchmarks import history_backfill as backfill
from benchmarks.history import KEEP_OLD_BLOCKS, TOLERANCE, simulate
from benchmarks.history_recording import TRUE_PROFILE, prometheus
from harness.paths import WEIR

SECONDS = 6 * 3600
# Fewer than a page of two hours holds.
MOST_SAMPLES = 15_000


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    start = int(time.time()) // backfill.BLOCK_SECONDS * backfill.BLOCK_SECONDS - 86_400
    replicas = backfill.backfill(folder, start, SECONDS)
    with (
        prometheus(folder, KEEP_OLD_BLOCKS, f"--query.max-samples={MOST_SAMPLES}") as url,
        backfill.guarded(url, folder) as front,
    ):
        yield front, folder, replicas


def weir(front, *args, token=backfill.TOKEN, trusted=True):
    command = [WEIR, "simulate", f"--prometheus={front.url}", "--since=36h", *args]
    command += [f"--prometheus-ca={front.certificate}"] * trusted
    env = os.environ | {"WEIR_PROMETHEUS_TOKEN": token}
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False)


def refusal(finished):
    assert finished.returncode == 2, finished.stdout
    return finished.stderr


def test_a_history_with_a_gap_and_restarts_costs_what_its_trace_costs(history):
    front, folder, replicas = history
    finished = weir(front, "--namespace=prod", "--format=json")
    assert "of the scrapes are missing" in finished.stderr
    report = json.loads(finished.stdout)
    trace = simulate(WEIR, folder / "trace.csv", *TRUE_PROFILE, "--engine=vllm")

    assert front.statuses[422], "no page was too large, so none had to be halved"
    assert report["requests"] == pytest.approx(trace["requests"], rel=0.01)
    cost = report["results"][0]["replicaSeconds"]
    assert cost == pytest.approx(trace["results"][0]["replicaSeconds"], rel=TOLERANCE)
    measured = report["history"]["measured"]
    assert measured["meanReplicas"] == pytest.approx(replicas, rel=0.02)
    assert measured["counterResets"] == 1


def test_several_fleets_are_listed_with_flags_that_choose_each(history):
    front, *_ = history
    _, prod, staging = refusal(weir(front)).splitlines()
    assert shlex.split(prod) == ["--model", backfill.MODEL, "--namespace", "prod"]
    text = weir(front, *shlex.split(prod)).stdout
    for part in ["Fitted to", "Assumed:", "what ran", "Weir, no gateway", "with its gateway"]:
        assert part in text
    assert "it has 0 requests" in refusal(weir(front, *shlex.split(staging)))
    assert prod in refusal(weir(front, '--model=.*"} or {a="'))


def test_what_stands_in_the_way_is_named(history):
    front, *_ = history
    assert "WEIR_PROMETHEUS_TOKEN" in refusal(weir(front, token="another"))
    assert "certificate" in refusal(weir(front, trusted=False))
    assert "has no vllm:prompt_tokens_total" in refusal(weir(front, "--until=9d"))
