"""An objective is measured, reported and met, and a schedule has its replicas Ready on time."""

import json
import math
import time

from harness import kube, release, traffic
from harness.paths import WEIR
from harness.wait import wait_for

# A verdict on 90% takes 100 requests.
OBJECTIVE = {"timeToFirstToken": "1s", "attainment": "90%"}


def attainment(model):
    return float(model.status()["objective"]["attainment"].removesuffix("%"))


def test_the_gateway_measures_attainment_and_a_miss_at_the_maximum_says_so(namespace):
    autoscaling = {"maxReplicas": 1, "objective": OBJECTIVE | {"maxLateWait": "0s"}}
    model = namespace.fake_model(
        "promised", "--step-ms=50", "--max-num-seqs=4", autoscaling=autoscaling
    )
    model.wait_for_replicas(1)
    assert model.condition("ObjectiveMet")["reason"] == "TooFewRequests"

    with traffic.streams(model.name, clients=3, each=40, tokens=2) as light:
        pass
    model.wait_for_condition("ObjectiveMet", "True")
    assert light.errors() == []
    assert attainment(model) >= 90
    shown = kube.run(WEIR, "status", model.name, "--namespace", model.namespace)
    assert "90% with a first token within 1s; attainment" in shown

    # Each waits for nine batches of a quarter of a second.
    with traffic.streams(model.name, clients=40, each=2, tokens=5) as overload:
        pass
    missed = model.wait_for_condition("ObjectiveMet", "False", saying="raise maxReplicas")
    assert (missed["reason"], overload.errors()) == ("MissedAtMaximum", [])
    assert attainment(model) < 90

    model.patch(autoscaling={"objective": None})
    wait_for("the condition to go", lambda: not model.condition("ObjectiveMet"))
    assert "objective" not in model.status()


def test_requests_that_go_around_the_gateway_are_judged_by_the_engines_histogram(namespace):
    autoscaling = {"maxReplicas": 1, "objective": OBJECTIVE}
    model = namespace.fake_model("direct", "--prefill-token-us=1000", autoscaling=autoscaling)
    model.wait_for_replicas(1)
    model.wait_for_condition("MetricsValid", "True")
    api = traffic.client(model.status()["url"])
    wait_for("the Service", lambda: not traffic.stream(api, model.name, tokens=1).error)

    answers = [traffic.stream(api, model.name, tokens=1) for _ in range(116)]
    answers += [traffic.stream(api, model.name, prompt_tokens=1200, tokens=1) for _ in range(3)]

    assert [answer.error for answer in answers if answer.error] == []
    assert model.held("requestsInFlight") == 0
    model.wait_for_condition("ObjectiveMet", "True")
    wait_for("3 of the 120 to count as late", lambda: 97 < attainment(model) < 98)


def test_a_schedule_has_its_replicas_ready_when_it_starts(namespace):
    model = namespace.fake_model("timed", "--startup-delay=10s", autoscaling={"maxReplicas": 4})
    model.wait_for_replicas(1)
    lead = 1.1 * model.status()["coldStartSeconds"] + 10
    start = 60 * math.ceil((time.time() + lead + 5) / 60)

    # Kathmandu's clocks are 5:45 ahead all year.
    def clock(moment):
        return time.strftime("%H:%M", time.gmtime(moment + (5 * 60 + 45) * 60))

    window = {"start": clock(start), "end": clock(start + 600), "timeZone": "Asia/Kathmandu"}
    model.patch(autoscaling={"schedules": [window | {"minReplicas": 3}]})

    wait_for("the fleet to grow", lambda: model.size() == 3)
    assert start - time.time() < lead + 2, "it grew earlier than it had to"
    model.wait_for_replicas(3)
    assert time.time() < start
    assert model.status()["scheduledReplicas"] == 3


def test_the_fleet_grows_to_meet_a_time_per_output_token(namespace, record_property):
    objective = {"timeToFirstToken": "5s", "timePerOutputToken": "100ms", "attainment": "95%"}
    # One replica can serve this load with no queue, at over 200 ms a token.
    pace = ["--step-ms=30", "--decode-sequence-us=8000"]
    model = namespace.fake_model(
        "paced", *pace, autoscaling={"maxReplicas": 5, "objective": objective}
    )
    model.wait_for_replicas(1)
    bench = [WEIR, "bench", release.GATEWAY, f"--model={model.name}", "--format=json"]
    bench += ["--rate=4.5", "--prompt-tokens=16", "--output-tokens=24"]

    kube.run(*bench, "--duration=30s")
    wait_for("more replicas", lambda: len(model.ready_pods()) == model.size() > 1)
    report = json.loads(kube.run(*bench, "--duration=30s", "--seed=1"))

    p95 = report["timePerOutputToken"]["p95"]
    record_property("p95 seconds per output token, and replicas", f"{p95:.3f}, {model.size()}")
    assert p95 <= 0.1, model.status().get("learned")
    assert report["attainment"] >= 0.95
