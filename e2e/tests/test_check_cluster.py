"""`weir check --cluster` against a real API server. KEDA is not installed: only its kind is."""

import json
import os
import subprocess

import pytest

from harness import kube
from harness.paths import WEIR
from harness.wait import wait_for

FORMER = "vllm:gpu_cache_usage_perc"
TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"}


def define_scaled_objects():
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    kube.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "scaledobjects.keda.sh"},
            "spec": {
                "group": "keda.sh",
                "scope": "Namespaced",
                "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
    )
    wait_for("the kind to be listed", lambda: "keda.sh/v1alpha1" in kube.kubectl("api-versions"))


@pytest.fixture(scope="module")
def stale(module_namespace):
    """A namespace with a former name in an HPA, a ScaledObject and a dashboard."""
    define_scaled_objects()

    def resource(api_version, kind, name, **body):
        metadata = {"namespace": module_namespace.name, "name": name}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    pods = {"metric": {"name": FORMER}, "target": {"type": "AverageValue", "averageValue": "800m"}}
    hpa = {"scaleTargetRef": TARGET, "maxReplicas": 2, "metrics": [{"type": "Pods", "pods": pods}]}
    trigger = {"type": "prometheus", "metadata": {"query": f"avg({FORMER})", "threshold": "0.8"}}
    scaled = {"scaleTargetRef": TARGET, "triggers": [trigger]}
    dashboard = json.dumps({"panels": [{"title": "Cache", "targets": [{"expr": FORMER}]}]})
    kube.apply(
        resource("autoscaling/v2", "HorizontalPodAutoscaler", "by-hpa", spec=hpa),
        resource("keda.sh/v1alpha1", "ScaledObject", "by-keda", spec=scaled),
        resource("v1", "ConfigMap", "team", data={"team.json": dashboard}),
        # They put the dashboard on the second page of the list.
        *(resource("v1", "ConfigMap", f"other-{number}", data={"a": "b"}) for number in range(100)),
    )
    return module_namespace.name


def check(*args, **env):
    command = [WEIR, "check", "--cluster", "--engine=vllm", "--format=json", *args]
    done = subprocess.run(command, capture_output=True, env=os.environ | env, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def objects_at_fault(report, namespace):
    findings = (each for each in report["findings"] if f" {namespace}/" in each["file"])
    return sorted((each["file"], each["code"], each["metric"]) for each in findings)


def renamed(namespace, **names):
    return sorted(
        (f"{kind} {namespace}/{n}", "renamed-metric", FORMER) for kind, n in names.items()
    )


def test_a_former_name_is_found_in_each_kind_of_object(stale):
    expected = renamed(
        stale, HorizontalPodAutoscaler="by-hpa", ScaledObject="by-keda", ConfigMap="team"
    )
    assert objects_at_fault(check()[1], stale) == expected

    status, report = check("--namespace", stale)
    assert objects_at_fault(report, stale) == expected
    assert (status, len(report["findings"]), report["notJudged"]) == (1, 3, [])


def test_a_kind_that_the_user_may_not_list_is_not_judged(stale, tmp_path):
    def here(*args):
        return kube.kubectl(*args, "--namespace", stale)

    here("create", "serviceaccount", "reader")
    here("create", "role", "reader", "--verb=list", "--resource=configmaps,hpa")
    here("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={stale}:reader")
    config = json.loads(kube.kubectl("config", "view", "--flatten", "--minify", "--output=json"))
    config["users"][0]["user"] = {"token": here("create", "token", "reader").strip()}
    config["contexts"][0]["context"]["namespace"] = stale
    (tmp_path / "config").write_text(json.dumps(config))

    def as_reader():
        status, report = check(KUBECONFIG=str(tmp_path / "config"))
        return status == 1 and report

    report = wait_for("the role to take effect", as_reader)
    expected = renamed(stale, HorizontalPodAutoscaler="by-hpa", ConfigMap="team")
    assert objects_at_fault(report, stale) == expected
    reasons = {each["subject"]: each["reason"] for each in report["notJudged"]}
    assert reasons["scaledobjects.keda.sh"] == "you may not list them"
    assert reasons["configmaps"] == f"you may not list them outside the namespace {stale}"
