"""Reads stored token ids again, when the rules that turn tokens into an answer have changed."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, delete, select, update

from runners.models.tokenizer import Tokenizer
from search.store.schema import NO_ROUND, decodes, scores, timings


def reread_outputs(connection: Connection, tokenizer: Tokenizer, stops: Sequence[str]) -> int:
    """Correct the outputs that were spelled apart from their prompts and with no special tokens.

    Their scores are deleted, so that the launch scores them again. Returns how many changed.
    """
    query = select(decodes.c.id, decodes.c.token_ids, decodes.c.tokens, decodes.c.output)
    changed, has_ids = {}, decodes.c.token_ids.is_not(None)
    for decode, listed, count, output in connection.execute(query.where(has_ids)):
        ids = json.loads(listed)[:count]
        plain, answer = tokenizer.decode(ids), tokenizer.answer(ids, (), stops)
        is_current = answer.tokens == count and output.startswith(answer.text)
        if answer.text != plain and not is_current and output.startswith(plain):
            # A stop string can begin inside the token after the last whole one.
            rest = output.removeprefix(plain) if answer.tokens == count else ""
            changed[decode] = {"output": answer.text + rest, "tokens": answer.tokens}
    for decode, values in changed.items():
        connection.execute(update(decodes).where(decodes.c.id == decode), values)
        connection.execute(delete(scores).where(scores.c.decode == decode))
    return len(changed)


def retire_unreadable(connection: Connection) -> int:
    """Take our engine's decodes that have no token ids out of use, so that they are made again.

    They stay in the file. Returns how many there were.
    """
    unreadable = select(decodes.c.id).where(
        decodes.c.token_ids.is_(None), decodes.c.global_passes.is_not(None)
    )
    retire = update(timings).where(timings.c.decode.in_(unreadable), timings.c.in_use)
    # A timing that kept its round would be put back in use, as one that was taken side by side.
    retire = retire.values(in_use=False, round=NO_ROUND).prefix_with("OR REPLACE")
    return connection.execute(retire).rowcount
