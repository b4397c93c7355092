"""Runs the `search` command on a cluster's head node, through Ray's Jobs API."""

import asyncio
import json
import logging
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray.job_submission import JobSubmissionClient

from runners.common.errors import InputError, RunError
from runners.models.hub import JOB_SETTINGS, hub_settings

_TIMEOUTS = (10, 120)  # seconds to connect, and of silence
_POLL_SECONDS = 0.5


class _Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Send a request with a time limit, which Ray does not set."""
        return super()._do_request(method, endpoint, timeout=_TIMEOUTS, **options)


class Jobs:
    def __init__(self, address: str) -> None:
        advice = "Give the address of the cluster's dashboard, as in http://HEAD:8265."
        if not address.startswith(("http://", "https://")):
            raise InputError(f"{address} is not a Jobs API. {advice}")
        for chatty in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{chatty}").setLevel(logging.ERROR)
        self._address = address
        try:
            # Ray would let these variables overrule the address that it is given.
            with patch.dict(os.environ, RAY_ADDRESS="", RAY_API_SERVER_ADDRESS=""):
                self._client = _Client(address)
        except Exception as error:  # Ray's client and its HTTP library share no base class
            advice = advice if isinstance(error, OSError) else ""
            raise InputError(f"Cannot use the cluster at {address}: {error} {advice}") from None

    def start(self, arguments: Sequence[str], files: Path | None = None) -> str:
        """Submit a job and return its id. The zip archive `files` becomes its working folder."""
        command = shlex.join(["python", "-m", "_dllm_search", *arguments])
        # Ray masks these variables in its logs and its API. It does not mask a command line.
        variables = {JOB_SETTINGS: json.dumps(hub_settings())}
        environment = {"working_dir": str(files), "env_vars": variables} if files else None
        with self._explained("The job could not be started"):
            return str(self._client.submit_job(entrypoint=command, runtime_env=environment))

    def follow(self, job: str, on_text: Callable[[str], object]) -> int:
        """Pass on the job's log until it ends, and return its exit status."""

        async def stream() -> None:
            async for text in self._client.tail_job_logs(job):
                on_text(text)

        with self._explained(f"Lost contact with job {job}, which may still be running"):
            asyncio.run(stream())
            while not (info := self._client.get_job_info(job)).status.is_terminal():
                time.sleep(_POLL_SECONDS)
        if info.driver_exit_code not in (0, 1, 2, 130):  # it had no chance to say why
            cause = (info.message or "").strip().split("\n")[0]
            raise RunError(f"Job {job} ended as {info.status}. {cause}")
        return int(info.driver_exit_code or 0)

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RunError(f"{what}, at {self._address}: {error}") from None
