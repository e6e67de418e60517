"""The node's processes and images. The ids are those of the node's own PID namespace."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from harness import kube
from harness.paths import ROOT
from harness.pod import Pod


def container_pid(pod: Pod, container: str) -> int:
    """The first process of a container, for a test to kill or freeze."""
    identity = pod.container(container)["containerID"].removeprefix("containerd://")
    tasks = (line.split() for line in kube.run("ctr", "-n", "k8s.io", "task", "ls").splitlines())
    return next(int(pid) for task, pid, _ in tasks if task == identity)


def daemon_pid(name: str) -> int:
    """One of the cluster's own programs, such as kube-apiserver."""
    names = Path("/proc").glob("[0-9]*/comm")
    return next(int(file.parent.name) for file in names if _read_name(file) == name[:15])


def _read_name(file: Path) -> str:
    with contextlib.suppress(OSError):  # the process has just ended
        return file.read_text().strip()
    return ""


def load_image(name: str, root: Path, config: kube.Json) -> None:
    """Make the folder `root` an image that pods can run."""
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        kube.run(ROOT / "scripts/pack-image.sh", name, root, archive.name, json.dumps(config))
        load_archive(Path(archive.name))


def load_archive(path: Path) -> None:
    """Through standard input, because kind's node does not see this machine's files."""
    with path.open("rb") as archive:
        command = ["ctr", "-n", "k8s.io", "images", "import", "-"]
        subprocess.run(command, stdin=archive, stdout=subprocess.DEVNULL, check=True)
