"""A real Ray cluster on loopback, in a process of its own so that its settings stay there."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import environment


class Cluster:
    """Two nodes, each of which declares one GPU of type A."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="ray")
        self.folder = self._scratch.name
        # At Ray's usual low priority, workers would starve on a busy machine.
        settings = {"RAY_TMPDIR": self._scratch.name, "RAY_worker_niceness": "0"}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=self._scratch.name,
            env=with_our_python(environment()) | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address, self.url = self._answer()
        self.second_node = self.add_node("A")

    def add_node(self, gpu_type):
        return self._ask("add", gpu_type)

    def kill_node(self, node):
        self._ask("kill", node)

    def close(self):
        self._process.communicate(timeout=120)
        self._scratch.cleanup()

    def _ask(self, *request):
        print(*request, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        return json.loads(next(line for line in self._process.stdout if line[0] == "=")[1:])


def with_our_python(env):
    """A job finds `python` on its PATH."""
    return env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def serve():
    from ray import cluster_utils

    def answer(value):
        print("=" + json.dumps(value), flush=True)

    def add(gpu_type, **options):
        resources = {f"accelerator_type:{gpu_type}": 1}
        for attempts_left in (2, 1, 0):  # a busy machine can miss Ray's fixed time limit
            ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
            try:
                return cluster.add_node(
                    num_cpus=1, num_gpus=1, resources=resources, **ports, **options
                )
            except Exception as error:
                if not attempts_left or "timed out during startup" not in str(error):
                    raise
        return None

    cluster, nodes = cluster_utils.Cluster(), {}
    try:
        head = add("A", include_dashboard=True, dashboard_host="127.0.0.1")
        answer([cluster.address, f"http://{head.webui_url}"])
        for verb, subject in map(str.split, sys.stdin):
            if verb == "add":
                node = add(subject)
                nodes[node.node_id] = node
                answer(node.node_id)
            else:
                cluster.remove_node(nodes.pop(subject), allow_graceful=False)
                answer(None)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    serve()
