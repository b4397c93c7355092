"""`make test-gpu`: runs the GPU tests, times networks of real sizes, and writes one report."""

import argparse
import os
import platform
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

from runners.common.errors import InputError
from runners.models import graphs
from runners.models.device import choose_device, device_name, host_cpu, in_gib, total_memory
from search.bench import floors
from tests.traced import traced_capture

TESTS = Path(__file__).parents[1]
# Other test files import packages that a GPU machine may lack.
FILES = [
    TESTS / "gpu",
    *sorted(TESTS.glob("runners/samplers/test_*golden.py")),
    *(TESTS / "runners" / "models" / f"test_{name}.py" for name in ("attention", "graphs")),
]


class Report:
    """It is written a line at a time, so a crash leaves all that came before."""

    def __init__(self, path):
        self.path = path
        path.write_text("")

    def add(self, *lines):
        with self.path.open("a", encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            facts = "".join(f", {name}: {value}" for name, value in report.user_properties)
            self.add(f"- {report.outcome}: `{report.nodeid}`{facts}")
        if report.failed:
            self.add("```", report.longreprtext[-2000:], "```")

    def pytest_collectreport(self, report):
        if report.failed:
            self.add(f"- failed to import: `{report.nodeid}`", "```", report.longreprtext, "```")


def describe(device):
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    lines = [
        f"- {device_name(device)}, {in_gib(total_memory(device))}; host: {host_cpu()}",
        f"- dllm-search {version('dllm-search')}, Python {platform.python_version()}, {packages}",
    ]
    if device.type == "cuda":
        capability = ".".join(map(str, torch.cuda.get_device_capability(device)))
        return [*lines, f"- CUDA {torch.version.cuda}, compute capability {capability}"]
    return [*lines, "- A REHEARSAL, with narrow networks and traces for graphs. No GPU was used."]


def time_networks(device, report):
    """Time each network that fits the device, and say whether none failed."""
    report.add("", "## Random networks at batch 1, with a prompt of 512 tokens", "", floors.HEADING)
    failures = []
    for name in floors.NETWORKS:
        print(f"Timing {name}.", flush=True)
        try:
            report.add(*floors.rows(name, device))
        except torch.OutOfMemoryError:
            report.add(f"| {name} | does not fit this device | | | | |")
        except Exception:
            failures += [f"\n{name} failed:", "```", traceback.format_exc()[-2000:], "```"]
    report.add(*failures)
    return not failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    options, started = parser.parse_args(), time.monotonic()
    try:
        device = choose_device(options.device)
    except InputError as error:
        parser.error(f"{error} To rehearse these tests, run make test-gpu DEVICE=cpu.")
    os.environ["GPU_TEST_DEVICE"] = options.device
    report = Report(options.out)
    report.add("# dllm-search's GPU tests", "", *describe(device), "", "## Tests", "")
    status = pytest.main([*map(str, FILES), "-q", "-m", "gpu", "--tb=short"], plugins=[report])
    graphs.CAPTURES["cpu"] = traced_capture
    passed = time_networks(device, report) and status == 0
    verdict = f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} seconds."
    report.add("", verdict)
    print(f"{verdict} The report is {options.out}.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
