"""The main job, with the real engine and a real model: one burst, seen from every side."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest

from harness import dashboards, kube, prometheus, release, traffic
from harness.paths import ROOT, WEIR
from harness.wait import wait_for

pytestmark = pytest.mark.alone

NAME = "smollm"
TARGET = 512
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def metrics(module_namespace):
    with prometheus.scraping(module_namespace.name) as server:
        yield server


@pytest.fixture(scope="module")
def model(module_namespace, metrics):
    model = module_namespace.model(
        NAME,
        # With a limit, each replica adds capacity even on a machine with two cores.
        resources={"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "2Gi"}},
        engine={
            "args": ["--max-num-seqs=4", "--max-num-batched-tokens=256", "--max-model-len=2048"]
        },
        autoscaling={"maxReplicas": 3, "targetTokensInQueue": TARGET, "scaleDownDelay": "10s"},
    )
    model.wait_for_replicas(1)
    model.wait_for_condition("MetricsValid", "True")
    wait_for("the first scrape", lambda: metrics.query("vllm:num_requests_running"))
    return model


@dataclass
class Burst:
    seconds_to_scale_up: float
    tokens_by_replica: dict
    load: traffic.Traffic


@pytest.fixture(scope="module")
def burst(model):
    """Load that lasts until three replicas have each finished requests, then quiet."""

    def finished_by_all():
        pods = model.ready_pods()
        return len(pods) == 3 and all(pod.metric("vllm:request_success_total") >= 8 for pod in pods)

    assert model.size() == 1
    load = traffic.streams(NAME, clients=48, prompt_tokens=96, tokens=32)
    timing = model.time_next_scale_up(TARGET)
    with load:
        crossed, grew = timing.result()
        wait_for("three replicas to finish requests", finished_by_all, timeout=400, interval=1)
        tokens = {pod.name: pod.metric("vllm:generation_tokens_total") for pod in model.pods()}
    wait_for("a fleet of one", lambda: len(model.pods()) == 1, timeout=400)
    return Burst(grew - crossed, tokens, load)


def test_a_burst_grows_the_fleet_to_three_and_it_returns_to_one(model, burst, record_property):
    assert burst.load.errors() == []
    assert len(burst.tokens_by_replica) == 3
    assert all(tokens > 0 for tokens in burst.tokens_by_replica.values())
    model.wait_for_replicas(1)
    record_property("requests in the burst, none failed or cut", len(burst.load.answers))


def test_the_first_scale_up_is_written_within_three_seconds(burst, record_property):
    record_property(
        "seconds from crossing the target to scaling up", f"{burst.seconds_to_scale_up:.2f}"
    )
    assert burst.seconds_to_scale_up < 3


def test_status_events_and_commands_say_what_happened_and_why(model, burst):
    status = model.status()
    last = status["lastScale"]
    assert (last["to"], status["tokensInQueue"]) == (1, 0)
    assert status["tokenCapacity"] > 0
    assert status["coldStartSeconds"] > 0
    growth = next(scale for scale in status["recentScales"] if scale["to"] > scale["from"] > 0)
    assert "token" in growth["reason"]
    assert any(growth["reason"] in event["message"] for event in model.events())

    header, row = model.kubectl("get").splitlines()
    assert header.split()[:6] == ["NAME", "READY", "DESIRED", "TOKENS", "IN", "QUEUE"]
    assert row.split()[:4] == [NAME, "1", "1", "0"]
    assert last["reason"] in kube.run(WEIR, "status", NAME, "--namespace", model.namespace)


def assert_every_query_has_data(metrics, dashboard, variables):
    queries = dashboards.queries(dashboard, variables)
    assert len(queries) > 10
    assert [query for query in queries if not metrics.query(query)] == []


@pytest.fixture(scope="module")
def attainment(model, metrics, burst):
    """The burst's target gives way to an objective, which one panel needs."""
    objective = {"timeToFirstToken": "30s"}
    model.patch(autoscaling={"targetTokensInQueue": None, "objective": objective})

    def is_measured():
        traffic.stream(traffic.client(), NAME, tokens=1)
        return metrics.query("weir_model_objective_attainment")

    wait_for("attainment", is_measured, interval=2)


@pytest.mark.parametrize("dashboard", ["grafana.json", "perses.json"])
def test_every_query_of_our_dashboard_returns_data(model, metrics, attainment, dashboard):
    variables = {"namespace": model.namespace, "model": NAME}
    assert_every_query_has_data(metrics, ROOT / "dashboards" / dashboard, variables)


@pytest.mark.parametrize(
    "name",
    [
        "grafana.json",
        "performance.json",
        "query.json",
        "perses-performance.yaml",
        "perses-query.yaml",
    ],
)
def test_a_dashboard_of_vllm_works_unchanged(model, metrics, burst, name):
    if "WEIR_TEST_DATA" not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("WEIR_TEST_DATA IS NOT SET")
    dashboard = Path(os.environ["WEIR_TEST_DATA"]) / f"corpus/dashboards/vllm-0.35.0-{name}"

    (engine,) = model.ready_pods()
    report = kube.run(
        WEIR, "check", dashboard, "--metrics", f"{engine.url()}/metrics", "--format=json"
    )
    assert json.loads(report)["metrics"]

    variables = dict.fromkeys(["model_name", "Deployment_id", "MODEL"], NAME)
    variables |= {"NS": model.namespace, "SVC": f"{NAME}-weir"}
    assert_every_query_has_data(metrics, dashboard, variables)


@pytest.mark.parametrize("through", ["the gateway", "the Model's own Service"])
def test_the_openai_client_gets_the_same_answer_streamed_and_whole(model, through):
    api = traffic.client(release.GATEWAY if through == "the gateway" else model.status()["url"])
    request = {"model": NAME, "messages": CAPITAL, "max_tokens": 12, "temperature": 0}

    whole = api.chat.completions.create(**request)
    chunks = list(api.chat.completions.create(**request, stream=True))

    text = whole.choices[0].message.content
    assert "Paris" in text
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert len(chunks) > 2
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + whole.usage.completion_tokens
    assert NAME in [served.id for served in api.models.list()]


def test_the_openai_client_raises_its_own_errors_with_the_cause(model):
    api = traffic.client()
    with pytest.raises(openai.NotFoundError, match="no-such-model"):
        api.chat.completions.create(model="no-such-model", messages=CAPITAL)
    with pytest.raises(openai.BadRequestError, match="2048"):
        api.completions.create(model=NAME, prompt=traffic.words(3000))


def test_a_deleted_pod_finishes_its_stream(model):
    (pod,) = model.wait_for_replicas(1)
    # Long enough to outlast the pause between a pod's deletion and its SIGTERM.
    with traffic.streams(NAME, clients=1, each=1, tokens=800) as load:
        wait_for("the stream to start", lambda: pod.metric("vllm:num_requests_running"))
        pod.delete()
    assert load.errors() == []
    wait_for("the pod to end", lambda: pod.name not in [other.name for other in model.pods()])
