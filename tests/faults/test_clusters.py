"""The Slurm script of docs/clusters.md, and the hub's settings on a cluster."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import search
from tests.faults.cluster import with_our_python
from tests.hub import folder_files
from tests.support import DATA, ROOT, environment, run_search

# No network but loopback, and every process ends with the script, as in a Slurm job.
SEALED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c"),
    *('ip link set lo up && exec "$@"', "sh"),
]
STAND_INS = {
    "hostname": "echo 127.0.0.2",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@" --node-ip-address=127.0.0.3',
    # The same launch on a model that is here, which needs the CPU of each of the two nodes.
    "search": f'until ray status --address "$4" | grep -q "/2.0 CPU"; do sleep 1; done; shift 2; '
    f'exec {sys.executable} -m search launch dflash "$@" --set workers.count=2 '
    "--set search.examples=2 --set search.confirm=0",
}


def can_seal():
    probe = [*SEALED, "true"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


@pytest.mark.skipif(not can_seal(), reason="needs network and process namespaces, and iproute2")
def test_the_slurm_scripts_ray_commands_run_in_a_home_with_no_token(tmp_path):
    page = (ROOT / "docs" / "clusters.md").read_text(encoding="utf-8")
    (tmp_path / "job.sh").write_text(re.search(r"(#!/bin/bash\n.*?)```", page, re.DOTALL)[1])
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # so Ray probes no cloud metadata
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = with_our_python(environment())
    del env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # it bars a second node, and the network is sealed
    env |= {"SLURM_NNODES": "2", "SLURM_CPUS_PER_TASK": "1", "SLURMD_NODENAME": "first"}
    env |= {"HOME": str(tmp_path), "SCRATCH": str(tmp_path), "PATH": f"{tmp_path}:{env['PATH']}"}
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        done = subprocess.run(
            [*SEALED, "bash", "job.sh"],
            cwd=tmp_path,
            env=env | {"RAY_TMPDIR": scratch},
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Workers: 2" in done.stderr
    assert set(search.load_run(tmp_path / "runs" / "gsm8k").trials().state) == {"COMPLETE"}


@pytest.mark.parametrize("way", ["launch", "submit"])
def test_workers_get_the_hubs_settings_and_the_token_is_written_nowhere(cluster, project, hub, way):
    hub.token = f"hf_{os.urandom(8).hex()}"
    hub.push("lab/gated", folder_files(DATA / "llada"))
    project.write_space({}, model={"path": "lab/gated", "device": "cpu"})
    address = cluster.address if way == "launch" else cluster.url
    done = run_search(
        *(way, "space.yaml", "--address", address, "--out", project.run),
        cwd=project.folder,
        variables=hub.variables | {"HF_TOKEN": hub.token},
    )
    assert project.states() == {"COMPLETE"}
    assert hub.downloads.count("model-00001-of-00002.safetensors") == 1
    assert hub.token not in done.stdout + done.stderr
    written = [*project.root.rglob("*"), *Path(cluster.folder).rglob("*")]
    assert not [p for p in written if p.is_file() and hub.token.encode() in p.read_bytes()]
