"""Times a decode, and parts of it."""

import time

import torch

from runners.models.device import clock, preempted_seconds


class BatchClock:
    """Times a whole batch, from now."""

    def __init__(self, device: torch.device, rows: int) -> None:
        self._device, self._rows = device, rows
        self._preempted, self._started = preempted_seconds(), clock(device)

    def read(self) -> tuple[float, float]:
        """Return each row's seconds so far, and the part of them spent waiting for a processor."""
        seconds = clock(self._device) - self._started
        preempted = min(preempted_seconds() - self._preempted, seconds)
        return seconds / self._rows, preempted / self._rows


class Stopwatch:
    """Adds up the time spent inside its `with` blocks, without waiting for the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._times: list[float] = []
        self._events: list[torch.Event] = []

    def __enter__(self) -> None:
        self._mark()

    def __exit__(self, *_: object) -> None:
        self._mark()

    def seconds(self) -> float:
        """Return the total time. Read it once the device has been synchronised."""
        spans = zip(self._events[::2], self._events[1::2], strict=True)
        on_device = sum(start.elapsed_time(end) for start, end in spans) / 1000
        return on_device + sum(self._times[1::2]) - sum(self._times[::2])

    def _mark(self) -> None:
        if self._device.type == "cpu":
            self._times.append(time.perf_counter())
            return
        self._events.append(torch.Event(self._device, enable_timing=True))
        self._events[-1].record(torch.accelerator.current_stream(self._device))
