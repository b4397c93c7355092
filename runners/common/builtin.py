"""Which built-in model goes with which task."""

_MODELS = {
    "arithmetic": "builtin",
    "worksheet": "builtin_worksheet",
    "hometowns": "builtin_hometowns",
}


def model_and_task(
    model: str | None, task: str | None, usual: str = "arithmetic"
) -> dict[str, str]:
    """Fill in what a command's flags leave out, so that a built-in model meets its own task."""
    task = task or next((own for own, name in _MODELS.items() if name == model), usual)
    return {"model": model or _MODELS.get(task, "builtin"), "task": task}
