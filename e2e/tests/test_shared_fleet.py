"""One endpoint for many users: their clients, their batch work, and the proxy in front."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from harness import dialects, kube, nginx, release, traffic
from harness.paths import WEIR
from harness.wait import wait_for

WHOLE_REPLY = dialects.Reply(" tok" * dialects.MAX_TOKENS, 4, dialects.MAX_TOKENS)
ASLEEP = {"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "5s"}


def test_the_official_clients_of_responses_and_messages_wake_a_model_and_are_served(namespace):
    model = namespace.fake_model("polyglot", autoscaling=ASLEEP)
    wait_for("the Model to sleep", lambda: model.status() and model.size() == 0)

    with ThreadPoolExecutor() as clients:
        replies = list(clients.map(lambda ask: ask(model.name), dialects.ALL))

    assert replies == [WHOLE_REPLY] * len(dialects.ALL)
    with pytest.raises(anthropic.NotFoundError, match="does not exist"):
        dialects.message("no-such-model")


@pytest.mark.parametrize("kind", ["Weir", "VLLM"])
def test_a_flood_of_flex_through_one_gateway_leaves_the_objective_met_through_the_other(
    namespace, record_property, kind
):
    objective = {"timeToFirstToken": "2s", "attainment": "99%"}
    model = namespace.fake_model(
        f"flooded-{kind.lower()}",
        "--step-ms=50",
        "--max-num-seqs=16",
        kind=kind,
        autoscaling={"maxReplicas": 1, "objective": objective},
    )
    model.wait_for_replicas(1)
    model.wait_for_condition("MetricsValid", "True")
    first, second = release.gateways()

    def bench(gateway, *flags):
        return [WEIR, "bench", gateway.url(), f"--model={model.name}", "--prompt-tokens=16", *flags]

    def flex_running():
        return (
            first.load()["models"]
            .get(f"{model.namespace}/{model.name}", {})
            .get("requestsInFlight", 0)
        )

    minute_long = ["--output-tokens=1200", "--service-tier=flex", "--tenant=batch"]
    with subprocess.Popen(bench(first, *minute_long, "--rate=50", "--duration=4s")) as flood:
        try:
            wait_for("flex to fill its room", lambda: flex_running() >= 10)
            chat = ["--output-tokens=8", "--rate=4", "--duration=30s", "--deadline=2s"]
            report = json.loads(kube.run(*bench(second, *chat, "--format=json")))
            running, waiting = flex_running(), model.held("requestsWaiting")
        finally:
            flood.terminate()

    record_property(
        f"{kind}: attainment, and slowest first token, beside {running:.0f} flex answers",
        f"{report['attainment']:.1%}, {report['timeToFirstToken']['max']:.2f} s",
    )
    assert report["attainment"] >= 0.99
    assert running >= 10 and waiting > 100


@pytest.mark.alone
def test_behind_nginx_a_held_stream_outlasts_the_read_timeout(
    namespace, own_release, tmp_path, record_property
):
    read_timeout = 3
    model = namespace.fake_model("proxied", "--startup-delay=10s", autoscaling=ASLEEP)
    never_ready = namespace.fake_model("never", "--startup-delay=1h", autoscaling=ASLEEP)
    wait_for("the Models to be listed", lambda: model.status() and never_ready.status())

    with nginx.proxy(tmp_path, read_timeout) as url:
        assert traffic.stream(traffic.client(url), never_ready.name).status == 504

        flags = ["--sse-keep-alive=1s", "--max-queue-wait=45s"]
        release.install({"gateway": {"extraArgs": flags}})
        wait_for("the Model to sleep", lambda: model.size() == 0 and not model.pods())
        streams = [dialects.streamed_response, dialects.streamed_message]
        with ThreadPoolExecutor(8) as clients:
            start = time.monotonic()
            replies = [clients.submit(ask, model.name, url) for ask in streams]
            refusals = [clients.submit(ask, never_ready.name, url) for ask in streams]
            answer = traffic.stream(traffic.client(url), model.name)

    record_property("seconds held behind a 3 s read timeout", f"{answer.first_token - start:.1f}")
    assert answer.error is None
    assert answer.first_token - start > 3 * read_timeout
    assert [reply.result() for reply in replies] == [WHOLE_REPLY] * 2
    # After the first comment a refusal can only be an event, which each client must raise.
    for refusal, error in zip(refusals, [openai.APIError, anthropic.APIError], strict=True):
        with pytest.raises(error, match="no replica had room"):
            refusal.result()
