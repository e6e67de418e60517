"""The fake engine with vLLM's and SGLang's metrics, which move at other times than Weir's."""

import pytest

from harness import traffic
from harness.wait import holds, wait_for

# A replica makes 800 tokens a second, and one stream gets 50 of them.
PACE = ["--step-ms=20", "--max-num-seqs=16"]


@pytest.mark.parametrize("kind", ["VLLM", "SGLang"])
def test_a_light_load_of_long_answers_keeps_one_replica_and_overload_adds_more(namespace, kind):
    name = f"as-{kind.lower()}"
    model = namespace.fake_model(name, *PACE, kind=kind, autoscaling={"maxReplicas": 3})
    (first,) = model.wait_for_replicas(1)
    model.wait_for_condition("MetricsValid", "True")
    assert first.load()["reading"]["estimated"]

    # The engine is never idle, yet an eighth full, and each answer takes 10 s.
    with traffic.streams(name, clients=2, tokens=500) as light:
        wait_for("the streams to start", lambda: model.held("requestsInFlight") == 2)
        holds("the fleet has one replica", lambda: model.size() == 1, 25)
    assert (light.errors(), model.size()) == ([], 1)

    def served():
        readings = (pod.load().get("reading") for pod in model.ready_pods())
        return [reading["served"]["generatedTokens"] for reading in readings if reading]

    with traffic.streams(name, clients=48, tokens=150) as overload:
        wait_for("a second replica to serve", lambda: sum(map(bool, served())) >= 2, interval=1)
    assert overload.errors() == []
