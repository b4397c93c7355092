"""Says why a setting stayed unproven, and writes the command that goes on testing it."""

import json
import math
import shlex
from collections.abc import Mapping

from search.results.judging import Judgement
from search.results.stored import top_folder
from search.selection.pick import Pick
from search.selection.proof import Obstacle
from search.space.sections import SelectSection
from search.space.selection import DEFAULT_MAX_DROP
from search.store.reader import Snapshot
from search.terms import Phase, Verdict


def how_to_continue(
    snapshot: Snapshot, judgement: Judgement, pick: Pick, select: SelectSection | None
) -> tuple[list[str], str]:
    """Return sentences for the verdict, and the command. `select` is a rule given by flags."""
    launch, plan = snapshot.launch, judgement.evidence.plan
    if launch.phase in (Phase.INTERRUPTED, Phase.KILLED, Phase.FAILED):
        return [], _command(snapshot, {})
    is_open = pick.verdict is Verdict.UNPROVEN or (pick.better_unproven and plan.obstacle)
    if not is_open or launch.is_evaluation or launch.phase is not Phase.FINISHED:
        return [], ""
    search, changes = launch.space.search, dict[str, object]()
    rule = select or launch.space.select
    if select or not rule.is_written:
        changes["select"] = rule.model_dump(exclude_none=True) or {"max_drop": DEFAULT_MAX_DROP}
    if search.confirm != "auto":
        changes["search.confirm"] = "auto"
    if not judgement.is_planned:
        return [], _command(snapshot, changes)
    if plan.obstacle is None:
        return _looser_rule(snapshot, judgement, pick, rule)
    # The search may take half of what a budget gains.
    if decodes := search.max_decodes:
        tested = 1 + sum(len(chain.configs) - chain.proven for chain in plan.chains)
        lacking = (plan.horizon - plan.furthest) * launch.space.task.samples * tested
        changes[Obstacle.DECODES] = decodes + 2 * lacking
    if hours := search.max_worker_hours:
        changes[Obstacle.HOURS] = float(
            f"{hours * max(2, plan.horizon / max(plan.furthest, 1)):.2g}"
        )
    return [f"{plan.obstacle} ended the test before it was decided."], _command(snapshot, changes)


def _looser_rule(
    snapshot: Snapshot, judgement: Judgement, pick: Pick, rule: SelectSection
) -> tuple[list[str], str]:
    """Where no further example would help, offer the `max_drop` that the results can bear."""
    evidence, horizon = judgement.evidence, judgement.evidence.plan.horizon
    reason = f"No proof is in reach with the task's {horizon:,} unseen examples"
    requirement = next(
        (
            requirement
            for requirement in evidence.requirements_of(pick.config)
            if requirement.is_relative
        ),
        None,
    )
    if requirement is None:
        return [f"{reason}."], ""
    loss = max(-requirement.sign * evidence.bound(pick.config, requirement), abs(requirement.limit))
    looser = float(f"{1.1 * loss:.2g}")
    if requirement.metric.is_share:
        looser = min(math.floor(100 * loss + 1) / 100, 1.0)
    changes = {"select": rule.model_dump(exclude_none=True) | {"max_drop": looser}}
    return [f"{reason}, but a looser rule can be tested."], _command(snapshot, changes)


def _command(snapshot: Snapshot, changes: Mapping[str, object]) -> str:
    texts = [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in changes.items()]
    flags = [word for text in texts for word in ("--set", text)]
    return shlex.join(["search", "launch", str(top_folder(snapshot.folder)), *flags])
