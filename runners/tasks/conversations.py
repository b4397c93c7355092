"""Reads a prompt that a data file gives as a chat."""

from dataclasses import dataclass
from typing import Any

from runners.common.registry import normalise
from runners.common.tables import DataRow

CHAT_COLUMNS = ("messages", "conversations", "conversation", "turns")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
}


@dataclass(frozen=True)
class Conversation:
    messages: list[dict[str, str]]
    """They end with the user's turn."""
    reply: str | None = None
    """The assistant's turn that followed in the data."""
    has_follow_ups: bool = False
    """Whether the data has more user turns, which would need the model's own replies."""


def read_conversation(row: DataRow, column: str) -> Conversation:
    """Read a text, a list of messages in OpenAI's or ShareGPT's form, or a list of user turns."""
    value = row.nested(column)
    turns = value if isinstance(value, list) else []
    is_listed = isinstance(row.value(column), list) or normalise(column) in CHAT_COLUMNS
    if not turns or not (is_listed or is_messages(turns)):
        return Conversation([{"role": "user", "content": row.text(column)}])
    if all(isinstance(turn, str) for turn in turns):
        first = {"role": "user", "content": row.as_text(turns[0], column)}
        return Conversation([first], has_follow_ups=len(turns) > 1)
    messages = [_message(row, column, turn) for turn in turns]
    reply = messages.pop()["content"] if messages[-1]["role"] == "assistant" else None
    if not messages or messages[-1]["role"] != "user":
        raise row.error(f"'{column}' should end with a user's message, or with one reply to it.")
    if not messages[-1]["content"].strip():
        raise row.error(f"The last user's message in '{column}' is empty.")
    if row.has("system") and messages[0]["role"] != "system":  # as in LLaMA-Factory's ShareGPT
        messages.insert(0, {"role": "system", "content": row.text("system")})
    return Conversation(messages, reply)


def is_messages(value: Any) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(isinstance(t, dict) and {"role", "from"} & t.keys() for t in turns)


def last_reply(row: DataRow, column: str, turns: list[Any]) -> str:
    message = _message(row, column, turns[-1])
    if message["role"] != "assistant":
        raise row.error(f"'{column}' should end with the assistant's message.")
    return message["content"]


def _message(row: DataRow, column: str, turn: Any) -> dict[str, str]:
    fields = turn if isinstance(turn, dict) else {}
    role = fields.get("role") or fields.get("from")
    content = fields.get("content", fields.get("value"))
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("text") for p in content):
        content = "".join(row.as_text(part["text"], column) for part in content)
    if role is None or content is None:
        raise row.error(f"'{column}' should be text, or messages that have a role and content.")
    if (known := _ROLES.get(normalise(str(role)))) is None:
        raise row.error(f"The role '{role}' is not one of system, user and assistant.")
    return {"role": known, "content": row.as_text(content, column)}
