"""The finalists that an earlier launch chose, which a relaunch keeps if it can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from search.space.record import SpaceRecord
from search.store.schema import launches, trials


@dataclass(frozen=True)
class EarlierChoice:
    numbers: list[int]
    """The finalists' trial numbers, in that launch's study."""
    finalists: Sequence[tuple[str, str]]
    """Their labels and configurations."""
    tried: frozenset[str]
    """The configurations that they were chosen from."""
    space: SpaceRecord
    under_test: frozenset[str]
    """The configurations in the chains that test its rule."""
    is_frozen: bool
    """Whether this same search chose them, so that they stand."""
    is_newest: bool
    """Whether no launch has searched since."""
    confirmed: Mapping[str, int] | None = None
    proof: Mapping[str, Any] | None = None
    """These two are as that launch's row has them."""

    def confirmation_for(self, space: SpaceRecord, unseen_examples: int) -> dict[str, Any]:
        """Return the confirmation so far, if a launch of `space` only carries it further.

        That launch starts with it, so that the run's answer stands while the launch is unfinished.
        """
        is_same_test = (space.select, space.baselines) == (self.space.select, self.space.baselines)
        if not (self.is_frozen and self.is_newest and is_same_test and self.confirmed):
            return {}
        if max(self.confirmed.values()) > unseen_examples:
            return {}
        return {"confirmed": self.confirmed, "proof": self.proof}


def earlier_choice(
    connection: Connection, setup: int, study: str, space: SpaceRecord
) -> EarlierChoice | None:
    """Return the finalists that this search has chosen, or else the newest ones."""
    query = select(launches).where(launches.c.setup == setup).order_by(launches.c.id.desc())
    rows = [row for row in connection.execute(query) if not row.description["evaluation"]]
    spaces = {row.id: SpaceRecord(**row.description["space"]) for row in rows}
    same = [row for row in rows if row.study == study and space.searches_like(spaces[row.id])][:1]
    found = next((row for row in [*same, *rows] if row.finalists is not None), None)
    if found is None:
        return None
    listed = select(trials.c.number, trials.c.label, trials.c.config).filter_by(study=found.study)
    tried = {number: (label, config) for number, label, config in connection.execute(listed)}
    return EarlierChoice(
        found.finalists,
        [tried[number] for number in found.finalists],
        frozenset(config for _, config in tried.values()),
        spaces[found.id],
        frozenset(c for chain in (found.proof or {}).get("chains", ()) for c in chain["configs"]),
        is_frozen=found in same,
        is_newest=found is rows[0],
        confirmed=found.confirmed,
        proof=found.proof,
    )
