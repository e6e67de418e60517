"""A real nginx in front of the gateway."""

import contextlib
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from harness.release import GATEWAY
from harness.wait import wait_for

ADDRESS = "127.0.0.1:8480"


@contextlib.contextmanager
def proxy(folder: Path, read_timeout: int) -> Iterator[str]:
    """Gives the base URL. Buffering is left on, as it is by default."""
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    config = folder / "nginx.conf"
    config.write_text(f"""
        daemon off; master_process off; user root; pid {folder}/nginx.pid;
        events {{}}
        http {{
            access_log off;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            server {{
                listen {ADDRESS};
                location / {{
                    proxy_pass {GATEWAY.removesuffix("/v1")};
                    proxy_http_version 1.1;
                    proxy_read_timeout {read_timeout}s;
                }}
            }}
        }}
    """)
    server = subprocess.Popen(["nginx", "-e", "stderr", "-c", config])
    try:
        health = f"http://{ADDRESS}/health"
        wait_for("nginx", lambda: server.poll() or urllib.request.urlopen(health))
        assert server.poll() is None, "nginx did not start"
        yield f"http://{ADDRESS}/v1"
    finally:
        server.terminate()
        server.wait()
