"""Downloads from the Hugging Face hub, with retries and with errors that say what to do."""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from runners.common.errors import InputError

log = logging.getLogger(__name__)
T = TypeVar("T")

REPOSITORY = r"\w[\w.\-]*/\w[\w.\-]*"
JOB_SETTINGS = "DLLM_SEARCH_HUB_SETTINGS"
"""The variable in which `search submit` gives a job its `hub_settings`, as JSON."""
_RETRY_SECONDS = (1, 4, 15)
_FOLDER_SETTINGS = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE")
_SETTINGS = ("HF_ENDPOINT", "HF_DATASETS_OFFLINE", *_FOLDER_SETTINGS)
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


def is_hub_id(source: str) -> bool:
    return re.fullmatch(REPOSITORY, source) is not None


def download(repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Return the cached folder of one commit, with the files that match `patterns`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class PassingBar(tqdm):
        """Shows on a terminal only, and leaves no line. The hub draws one for cached files too."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options |= {"leave": False, "disable": options.get("disable") or None}
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
            bars.callback(self.close)  # The hub leaves some open.

    def fetch() -> str:
        return snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns), tqdm_class=PassingBar
        )

    failure = f"'{repository}' is not a folder here, and the hub did not supply it"
    with ExitStack() as bars:
        return Path(with_retries(fetch, repository, failure))


def with_retries(fetch: Callable[[], T], repository: str, failure: str) -> T:
    """Call `fetch` until it succeeds, or fails for a cause that waiting will not mend."""
    pauses = iter(_RETRY_SECONDS)
    while True:
        try:
            return fetch()
        except Exception as error:  # the hub's client and its HTTP library share no base class
            advice, is_transient = _diagnose(error)
            if not is_transient or (pause := next(pauses, None)) is None:
                raise InputError(f"{failure}. {advice}") from None
        log.warning("Downloading %s failed. Trying again in %d s.", repository, pause)
        time.sleep(pause)


def hub_settings() -> dict[str, str]:
    """Return this process's hub variables, for `adopt_hub_settings`. They hold the user's token."""
    from huggingface_hub import get_token

    found = {k: v for k, v in os.environ.items() if k in _SETTINGS or k.startswith("HF_HUB_")}
    return found | ({"HF_TOKEN": token} if (token := get_token()) else {})


def adopt_hub_settings(settings: Mapping[str, str]) -> None:
    """Take another machine's settings, but for cache folders that do not exist on this one.

    The hub's client reads them as it is imported, so this must come first.
    """
    for name, value in settings.items():
        if name not in _FOLDER_SETTINGS or Path(value).expanduser().is_dir():
            os.environ[name] = value


def _diagnose(error: BaseException) -> tuple[str, bool]:
    """Return what to tell the user, and whether another attempt may succeed."""
    from huggingface_hub import constants, errors, get_token

    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in causes}
    reason = str(error).strip().split("\n")[0]
    if token := get_token():
        reason = reason.replace(token, "[token]")

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if constants.HF_HUB_OFFLINE or caused_by(errors.OfflineModeIsEnabled):
        return (
            "Offline mode is on, and the cache lacks some of its files. Unset HF_HUB_OFFLINE, or "
            "first run `search check` on a machine that reaches the hub and has the same HF_HOME."
        ), False
    if caused_by(errors.GatedRepoError):
        return f"It is gated: accept its terms on its page on the hub, then {_LOG_IN}.", False
    if caused_by(errors.RevisionNotFoundError):
        return "It has no such revision. Check the branch, tag or commit.", False
    if 429 in statuses:
        return f"The hub's rate limit is reached. Wait, or for a higher limit {_LOG_IN}.", True
    if statuses & {401, 403, 404}:
        return f"The hub shows no such repository. Check its name; if private, {_LOG_IN}.", False
    libraries = {type(cause).__module__.split(".")[0] for cause in causes}
    if (
        any(name.startswith("http") for name in libraries)
        or any(statuses)
        or (caused_by(ConnectionError, TimeoutError, errors.LocalEntryNotFoundError))
    ):
        return (
            f"Cannot download from {constants.ENDPOINT} ({reason}). Check the network and try "
            "again: finished files are kept. For a job with no network, run `search check` first."
        ), True
    return reason, not isinstance(error, OSError | ValueError)
