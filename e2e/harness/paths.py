"""Where the scripts put things. `cluster.sh exec` sets the variables."""

import os
from pathlib import Path

if "CLUSTER_DIR" not in os.environ or "WEIR_CACHE" not in os.environ:
    raise SystemExit("run this through e2e/run.sh, or `e2e/cluster/cluster.sh exec`")

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ["WEIR_CACHE"])
LOGS = Path(os.environ["CLUSTER_DIR"]) / "logs"
STATE = Path(os.environ["CLUSTER_DIR"]) / "run"

ASSIGNS_USERS = (STATE / "assigns-users").exists()

CHART = STATE / "release" / "chart.tgz"
WEIR = STATE / "release" / "weir"
