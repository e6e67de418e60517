"""Weir's own panels, beside an engine that exports none of their gauges."""

import json

import pytest

from harness import dashboards, llama_cpp, prometheus, traffic
from harness.paths import ROOT
from harness.wait import wait_for

pytestmark = pytest.mark.alone

PANELS = [
    "Tokens in queue by replica",
    "Engine queue by phase",
    "Tokens in batch against budget",
    "KV cache against capacity",
]


def panel_queries(scratch, variables):
    panels = json.loads((ROOT / "dashboards/grafana.json").read_text())["panels"]
    panels += [inner for row in panels for inner in row.get("panels", [])]
    chosen = [panel for panel in panels if panel["title"] in PANELS]
    assert len(chosen) == len(PANELS)
    (scratch / "panels.json").write_text(json.dumps(chosen))
    return dashboards.queries(scratch / "panels.json", variables)


def test_llama_cpp_fills_the_queue_capacity_and_batch_panels(namespace, tmp_path, record_property):
    llama_cpp.prepare(namespace, tmp_path)
    model = namespace.model(
        "gauges",
        source="pvc://gguf/random.gguf",
        engine={
            "type": "LlamaCpp",
            "image": llama_cpp.IMAGE,
            "args": [*llama_cpp.FLAGS, "--batch-size", "512"],
        },
        resources={"requests": {"cpu": "100m"}, "limits": {"cpu": "300m", "memory": "1Gi"}},
    )
    model.wait_for_replicas(1)
    queries = panel_queries(tmp_path, {"namespace": namespace.name, "model": model.name})
    # llama.cpp does not tell how much of its cache is in use, and unknown is not zero.
    (in_use,) = [query for query in queries if "kv_cache_usage" in query]
    queries.remove(in_use)

    with prometheus.scraping(namespace.name) as server:

        def peak(query):
            values = (value for series in server.query(query) for _, value in series["values"])
            return max(map(float, values), default=0)

        with traffic.streams("gauges", clients=8, tokens=32):
            wait_for("each panel to rise", lambda: all(map(peak, queries)), interval=1)
        assert (peak("vllm:max_token_capacity"), peak("weir_sidecar_estimated")) == (2048, 1)
        assert server.query(in_use) == []
        record_property("peaks of llama.cpp's panels", [peak(query) for query in queries])
