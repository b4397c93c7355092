"""Pins our start-up of Ray: loopback only, no usage report, no probe of cloud metadata."""

import ipaddress
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import environment

# It imports Ray first, as a notebook might, so Ray has already read its defaults.
SCRIPT = """
import json, os, psutil, ray
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
from runners.workers.capacity import Demand
from runners.models.artifacts import Artifact
from runners.workers.pool import open_pool
from runners.workers.worker import Setup

setup = Setup((Artifact("builtin"),), "cpu", "auto", 1, 1, (), ())
with open_pool(setup, Demand(1, False, 1, 60)) as pool:
    pool.conditions
    family = psutil.Process().children(recursive=True)
    sockets = [socket for p in family for socket in p.net_connections()]
    servers = [p for p in family if p.name() in ("raylet", "gcs_server")]
    print(json.dumps({
        "commands": [" ".join(p.cmdline()) for p in family],
        "listening": [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"],
        "cpus": ray.cluster_resources()["CPU"],
        "usage": [p.environ().get("RAY_USAGE_STATS_ENABLED") for p in servers],
    }))
"""
# A private network with an outside address and route that lead nowhere, for Ray to be tempted by.
SEALED = [
    *("unshare", "--net", "sh", "-c"),
    "ip link set lo up && ip link add out type veth peer name void"
    " && ip addr add 192.0.2.2/24 dev out && ip link set out up && ip link set void up"
    ' && ip route add default via 192.0.2.1 && exec "$@"',
    "sh",
]


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def start_ray(prefix, env):
    done = subprocess.run(
        [*prefix, sys.executable, "-c", SCRIPT],
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def can_seal_and_trace():
    probe = [*SEALED, "strace", "-o", "/dev/null", "true"]
    return (
        shutil.which("unshare")
        and not subprocess.run(probe, capture_output=True, check=False).returncode
    )


def assert_stays_on_loopback(seen):
    assert seen["listening"]
    assert all(map(is_loopback, seen["listening"]))
    assert seen["usage"] == ["0", "0"]
    assert not any("dashboard/dashboard.py" in command for command in seen["commands"])


def test_our_ray_keeps_to_our_cpus_and_starts_under_a_long_tmpdir(tmp_path):
    (scratch := tmp_path / ("long" * 20)).mkdir()
    seen = start_ray([], environment() | {"TMPDIR": str(scratch)})
    assert seen["cpus"] == 1
    assert_stays_on_loopback(seen)


@pytest.mark.skipif(not can_seal_and_trace(), reason="needs root, iproute2 and strace")
def test_our_ray_touches_nothing_but_loopback(tmp_path):
    # The network is sealed, so the tests' usual guard can go, and only our own remains.
    env = {key: value for key, value in environment().items() if not key.startswith("RAY_")}
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto"]
    seen = start_ray([*SEALED, *trace, "-o", tmp_path / "calls"], env | {"HOME": str(tmp_path)})
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert "htons(53)" not in calls
    assert_stays_on_loopback(seen)
