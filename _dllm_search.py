"""Where our processes start. They import our packages, whatever else has those common names.

Ray puts the user's working folder first on the path of every worker and job, and that folder
often holds a `runners` of its own. Only a module with a name like this one is sure to be ours.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runners.worker import Chunk, Conditions, Decoded, Failure, Setup


class _OurPackages:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name in ("search", "runners", "dashboards")
        return PathFinder.find_spec(name, [str(Path(__file__).parent)]) if is_ours else None


sys.meta_path.insert(0, _OurPackages)


class Actor:
    """A worker as Ray runs it. It works in methods, so that an error comes back whole."""

    def survey(self, setup: "Setup") -> "tuple[str, Conditions]":
        """Its node, and what it would be timed on."""
        import ray

        from runners.worker import survey

        return ray.get_runtime_context().get_node_id(), survey(setup)

    def load(self, setup: "Setup") -> None:
        from runners.worker import Worker

        self._worker = Worker(setup)

    def decode(self, chunk: "Chunk") -> "list[Decoded] | Failure":
        return self._worker.decode(chunk)


def main() -> None:
    from search import cli

    cli.main()


if __name__ == "__main__":
    main()
