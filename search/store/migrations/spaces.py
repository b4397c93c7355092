"""The space of a run whose folder kept only a record of it, and none of its files."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from runners.common.document import read_dict
from runners.common.errors import InputError
from search.space.record import LaunchPlan, StoredSpace


def space_of_record(plan: LaunchPlan, examples: int | None) -> StoredSpace:
    """Rebuild a single run's space. `examples` is the number that an evaluation measured."""
    content = plan.space.as_file()
    if "span" not in plan.space.search.model_fields_set:  # It searched the whole range.
        content["search"]["span"] = 1.0
    values = (item.value for item in read_dict(content).scalars() if "--" not in item.key)
    paths = [value for value in values if isinstance(value, str) and Path(value).is_absolute()]
    return StoredSpace(
        name=plan.space.name,
        content=content,
        not_kept=dict.fromkeys(paths, "format"),
        examples=examples,
    )


def matrix_not_kept(cell: LaunchPlan, folder: Path, overrides: Sequence[str]) -> InputError:
    """Say how to go on with a matrix, whose cells' records do not hold its `matrix` section."""
    file, *earlier = cell.launched_as or ["SPACE"]
    flags = [word for text in [*earlier, *overrides] for word in ("--set", text)]
    verb = "eval" if cell.is_evaluation else "launch"
    command = shlex.join(["search", verb, file, "--out", str(folder), *flags])
    return InputError(
        f"The release that made {folder} did not keep a matrix's space. Launch its space file "
        f"once more, and the folder will keep it:\n  {command}"
    )
