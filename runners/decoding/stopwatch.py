"""Times parts of a decode without waiting for the device."""

import time

import torch


class Stopwatch:
    """Adds up the time spent inside its `with` blocks."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._times: list[float] = []
        self._events: list[torch.Event] = []

    def __enter__(self) -> None:
        self._mark()

    def __exit__(self, *_: object) -> None:
        self._mark()

    def seconds(self) -> float:
        """The total time. Read it once the device has been synchronised."""
        spans = zip(self._events[::2], self._events[1::2], strict=True)
        on_device = sum(start.elapsed_time(end) for start, end in spans) / 1000
        return on_device + sum(self._times[1::2]) - sum(self._times[::2])

    def _mark(self) -> None:
        if self._device.type == "cpu":
            self._times.append(time.perf_counter())
            return
        self._events.append(torch.Event(self._device, enable_timing=True))
        self._events[-1].record(torch.accelerator.current_stream(self._device))
