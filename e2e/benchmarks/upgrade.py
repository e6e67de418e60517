"""Install an earlier commit, serve under streaming load, and `helm upgrade` to this version.

    e2e/run.sh python -m benchmarks.upgrade COMMIT [--binaries FOLDER]

It fails if a request fails or is cut, if an engine restarts, or if the fleet no longer grows and
shrinks on the old sidecars. Without --binaries it builds the commit, offline since the cluster has
no route out: run `cargo fetch` on that commit first.
"""

import argparse
import tempfile
import time
from pathlib import Path

from harness import kube, node, release, traffic
from harness.model import Model, Namespace
from harness.paths import ROOT
from harness.wait import holds, wait_for

NAME = "upgraded"
OLD_TAG = "earlier"
CRDS = ["models.weir.dev", "autoscalers.weir.dev"]
MOST_REPLICAS = 3
SPEC = {
    # With a limit, each replica adds capacity even on a machine with two cores.
    "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "2Gi"}},
    "engine": {"args": ["--max-num-seqs=4", "--max-model-len=2048"]},
    "autoscaling": {
        "maxReplicas": MOST_REPLICAS,
        "targetTokensInQueue": 512,
        "scaleDownDelay": "10s",
    },
}


def check_out(commit: str, folder: Path) -> Path:
    archive, source = folder / "source.tar", folder / "source"
    source.mkdir()
    kube.run("git", "-C", ROOT, "archive", "--output", archive, "--end-of-options", commit)
    kube.run("tar", "--extract", "--file", archive, "--directory", source)
    return source


def build(source: Path) -> Path:
    target = ROOT / "target/earlier"
    places = [f"--manifest-path={source}/Cargo.toml", f"--target-dir={target}"]
    kube.run("env", f"--chdir={source}", "cargo", "build", "--workspace", "--frozen", *places)
    return target / "debug"


def install(source: Path, binaries: Path) -> None:
    """Replace the release that run.sh made, CRDs included, with the commit's chart and images."""
    release.uninstall()
    kube.kubectl("delete", "customresourcedefinitions", "--ignore-not-found", *CRDS)
    images = ["weir", "weir-engine"]
    kube.run("env", f"TAG={OLD_TAG}", source / "scripts/images.sh", binaries, source, *images)
    for image in images:
        node.load_archive(source / f"{image}.tar")
    release.helm("install", "weir", str(source / "charts/weir"), f"--set=image.tag={OLD_TAG}")
    release.settle()


def processes(model: Model) -> set[str]:
    """Any restart or replacement of an engine or a sidecar changes this."""
    pods = model.ready_pods()
    return {pod.container(name)["containerID"] for pod in pods for name in ("engine", "sidecar")}


def scale_up_and_down(model: Model) -> traffic.Traffic:
    """Returns the burst that did it."""

    def all_serve() -> bool:
        pods = model.ready_pods()
        serving = [pod for pod in pods if pod.metric("vllm:request_success_total")]
        return len(serving) == MOST_REPLICAS

    with traffic.streams(NAME, clients=32, prompt_tokens=64, tokens=16) as burst:
        wait_for("every replica to finish a request", all_serve, interval=1)
        images = {pod.raw["spec"]["initContainers"][0]["image"] for pod in model.pods()}
    assert images == {f"localhost/weir:{OLD_TAG}"}, images
    model.wait_for_replicas(1)
    return burst


def upgrade(model: Model) -> None:
    before = processes(model)
    # Long enough to outlast the pause between a gateway's deletion and its SIGTERM.
    with traffic.streams(NAME, clients=2, tokens=300) as load:
        wait_for("the streams to start", lambda: model.held("requestsInFlight") == 2)
        started = time.monotonic()
        release.install()
        upgraded = time.monotonic()
        holds("the same processes serve", lambda: before <= processes(model), 20)
        wait_for("a later answer", lambda: any(answer.sent > upgraded for answer in load.answers))
    ours = release.operators() + release.gateways()
    assert {pod.raw["spec"]["containers"][0]["image"] for pod in ours} == {release.image("weir")}
    assert load.errors() == [], load.errors()
    assert before <= processes(model)
    print(f"upgraded in {upgraded - started:.0f} s: {len(load.answers)} streams, none cut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--binaries", type=Path, help="the commit's binaries, already built")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = check_out(args.commit, Path(folder))
        install(source, args.binaries or build(source))

    namespace = Namespace.create("upgrade")
    model = namespace.model(NAME, **SPEC)
    try:
        model.wait_for_replicas(1)
        template = kube.get("deployments", namespace.name, f"{NAME}-weir")["spec"]["template"]
        upgrade(model)
        model.wait_for_condition("MetricsValid", "True")
        model.wait_for_replicas(1)
        burst = scale_up_and_down(model)
        assert burst.errors() == [], burst.errors()
        deployment = kube.get("deployments", namespace.name, f"{NAME}-weir")
        assert deployment["spec"]["template"] == template, "the pod template changed"
    except Exception:
        print(namespace.describe())
        raise
    print("no engine or sidecar restarted, and the pod template is unchanged")
    print(f"1 -> {MOST_REPLICAS} -> 1 on the old sidecars: {len(burst.answers)} streams, none cut")


if __name__ == "__main__":
    main()
