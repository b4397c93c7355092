"""Where our processes start. They import our packages, whatever else has those common names.

Ray puts the user's working folder first on the path of every worker and job, and that folder
often holds a `runners` of its own. Only a module with a name like this one is sure to be ours.
"""

import atexit
import gc
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runners.backends.messages import Chunk, GraphUse, Host, Outcome, Setup


class _OurPackages:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name in ("search", "runners", "dashboards")
        return PathFinder.find_spec(name, [str(Path(__file__).parent)]) if is_ours else None


sys.meta_path.insert(0, _OurPackages)


class Actor:
    """A worker as Ray runs it. It works in methods, so that an error comes back whole."""

    def configure(self, hub_settings: dict[str, str]) -> None:
        from runners.models.hub import adopt_hub_settings

        adopt_hub_settings(hub_settings)

    def inspect(self, setup: "Setup") -> "tuple[str, Host]":
        """Return this worker's Ray node, and the hardware that it would be timed on."""
        import ray

        from runners.workers.worker import inspect_host

        return ray.get_runtime_context().get_node_id(), inspect_host(setup)

    def load(self, setup: "Setup") -> "GraphUse":
        from runners.workers.worker import Worker

        self._worker = Worker(setup)
        return self._worker.graph_use

    def decode(self, chunk: "Chunk") -> "Outcome":
        return self._worker.decode(chunk)


def main() -> None:
    # Scanning the objects that imports make would take a fifth of a short command's time.
    # `search.cli` turns the collector on again for the commands that run for long.
    gc.disable()
    atexit.register(gc.freeze)
    from runners.models.hub import JOB_SETTINGS, adopt_hub_settings

    adopt_hub_settings(json.loads(os.environ.get(JOB_SETTINGS, "{}")))
    from search import cli

    cli.main()


if __name__ == "__main__":
    main()
