"""An embedding model and another engine, both real, scale like any Model."""

import pytest

from harness import llama_cpp, traffic
from harness.model import EMBEDDING_MODEL
from harness.wait import wait_for

pytestmark = pytest.mark.alone

AUTOSCALING = {"maxReplicas": 2, "targetTokensInQueue": 256, "scaleDownDelay": "5s"}


def limited_to(cpu):
    return {"requests": {"cpu": "100m"}, "limits": {"cpu": cpu, "memory": "1Gi"}}


def wait_until_two_replicas_count(model, metric):
    def both_count():
        pods = model.ready_pods()
        return len(pods) == 2 and all(pod.metric(metric) > 0 for pod in pods)

    wait_for(f"{metric} to rise on two replicas", both_count, interval=1)


def test_an_embedding_model_scales_up_and_down(namespace):
    model = namespace.model(
        "minilm", source=EMBEDDING_MODEL, resources=limited_to("500m"), autoscaling=AUTOSCALING
    )
    model.wait_for_replicas(1)
    api = traffic.client()

    def embed():
        answer = api.embeddings.create(model="minilm", input=[traffic.words(100) for _ in range(4)])
        assert [len(item.embedding) for item in answer.data] == [384] * 4
        return traffic.Answer()

    with traffic.Traffic(embed, clients=32) as load:
        wait_until_two_replicas_count(model, "te_batch_next_tokens_count")

    assert load.errors() == []
    model.wait_for_replicas(1)


def test_llama_cpp_scales_up_and_down_on_estimated_tokens(namespace, tmp_path):
    llama_cpp.prepare(namespace, tmp_path)
    model = namespace.model(
        "llama-cpp",
        source="pvc://gguf/random.gguf",
        engine={"type": "LlamaCpp", "image": llama_cpp.IMAGE, "args": llama_cpp.FLAGS},
        resources=limited_to("300m"),
        autoscaling=AUTOSCALING,
    )
    (first,) = model.wait_for_replicas(1)
    model.wait_for_condition("MetricsValid", "True")
    assert first.load()["reading"]["estimated"]

    with traffic.streams("llama-cpp", clients=16, tokens=64) as burst:
        wait_until_two_replicas_count(model, "llamacpp:tokens_predicted_total")
    model.wait_for_replicas(1)
    assert burst.errors() == []

    # llama.cpp aborts its streams on SIGTERM, so only the sidecar's drain saves this one.
    (last,) = model.ready_pods()
    with traffic.streams("llama-cpp", clients=1, each=1, tokens=500) as long:
        wait_for("the stream to start", lambda: last.metric("llamacpp:requests_processing"))
        last.delete()
    assert long.errors() == []
