"""The Kubernetes API. Writes go through kubectl, as a user's do; reads, which are polled, go
straight to the server, since starting kubectl costs a tenth of a second."""

import functools
import json
import ssl
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from harness.paths import STATE

Json = dict[str, Any]

GROUPS = {
    "autoscalers": "apis/weir.dev/v1alpha1",
    "deployments": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "leaderworkersets": "apis/leaderworkerset.x-k8s.io/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "models": "apis/weir.dev/v1alpha1",
    "poddisruptionbudgets": "apis/policy/v1",
    "statefulsets": "apis/apps/v1",
}


class CommandFailed(Exception):
    """Its text is what the command printed."""


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CommandFailed(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def kubectl(*args: str | Path, stdin: str = "") -> str:
    return run("kubectl", *args, stdin=stdin)


def apply(*objects: Json) -> None:
    items = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=json.dumps(items))


def get(plural: str, namespace: str, name: str) -> Json:
    return _read(f"{_collection(plural, namespace)}/{name}")


def find(plural: str, namespace: str, labels: str = "", fields: str = "") -> list[Json]:
    query = urllib.parse.urlencode({"labelSelector": labels, "fieldSelector": fields})
    items: list[Json] = _read(f"{_collection(plural, namespace)}?{query}")["items"]
    return items


def create_namespace(name: str) -> None:
    """Every pod of every test has to pass PodSecurity `restricted`."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})


def _collection(plural: str, namespace: str) -> str:
    return f"{GROUPS.get(plural, 'api/v1')}/namespaces/{namespace}/{plural}"


def _read(path: str) -> Json:
    with _opener().open(f"https://localhost:6443/{path}", timeout=60) as answer:
        body: Json = json.load(answer)
    return body


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    pki = STATE / "pki"
    context = ssl.create_default_context(cafile=pki / "ca.crt")
    context.load_cert_chain(pki / "admin.crt", pki / "admin.key")
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
