"""Decides whether a launch's search takes measured or modelled seconds: `search.timing`."""

import logging
import math
import shlex
from dataclasses import replace
from typing import Any

from runners.common.errors import InputError
from runners.samplers import SAMPLERS
from runners.workers.pool import Pool
from search.space.workload import Workload
from search.store.launch import SearchTiming
from search.store.run_store import RunStore
from search.sweep.calibration import Calibration, method_versions, spot_check_points

log = logging.getLogger(__name__)
_SHARE_OF_HOURS = 0.15


def planned_timing(workload: Workload, store: RunStore) -> SearchTiming:
    """Return the timing that the space and the folder call for, or refuse a conflict."""
    space, folder, earlier, has_begun = (
        workload.space,
        store.folder,
        store.timing,
        store.has_decodes,
    )
    wanted, measured_only = space.search.timing, space.measured_only_metrics
    if wanted == "measured":
        return earlier.measured("search.timing says so")
    if unlogged := [backend.name for backend in workload.backends if not backend.has_pass_log]:
        source = unlogged[0] if unlogged[0] in SAMPLERS else space.model.path
        reason = f"'{source}' gives no log of its passes"
        if wanted == "modelled":
            raise InputError(f"search.timing cannot be modelled, because {reason}.")
        return earlier.measured(reason)
    if wanted == "modelled":
        if measured_only:
            raise InputError(
                f"search.timing is modelled, but {measured_only[0]} can only be measured."
            )
        if has_begun and not earlier.latency_model:
            raise InputError(
                f"{folder} began with measured time, and a run cannot change its timing. For "
                f"modelled time, launch into a new folder with --out and "
                f"--reuse {shlex.quote(str(folder))}."
            )
    elif measured_only:
        return earlier.measured(f"{measured_only[0]} cannot be modelled")
    elif has_begun:
        return earlier
    elif not space.search.confirm:
        return earlier.measured("with no confirmation, its speeds are the ones reported")
    return replace(earlier, modelled=True, reason="")


def decide_timing(workload: Workload, store: RunStore, pool: Pool[Any]) -> SearchTiming:
    """Calibrate if the plan needs it, and say what the search will take as seconds."""
    space = workload.space
    timing, earlier, has_begun = planned_timing(workload, store), store.timing, store.has_decodes
    if timing.modelled:
        is_bound = space.search.timing == "modelled" or has_begun
        timing = _with_latency_model(timing, workload, pool, is_bound)
    if timing.modelled and timing.latency_model:
        error = timing.latency_model.median_error
        log.info("The search uses modelled time, with a median error of %.1f%%.", error * 100)
        if (model := workload.backend.model) and not model.can_share_passes:
            log.info("No passes are shared between settings on this kind of model.")
    else:
        log.info("The search uses measured time: %s.", timing.reason)
    if has_begun and earlier.modelled != timing.modelled:
        log.warning("Modelled and measured times are never mixed, so the search starts again.")
    return timing


def _with_latency_model(
    timing: SearchTiming, workload: Workload, pool: Pool[Any], is_bound: bool
) -> SearchTiming:
    """Keep the earlier latency model if it covers every method, and holds for edited code."""
    known, versions = timing.calibrated_for, method_versions(workload)
    timing = replace(timing, calibrated_for={**known, **versions})
    if timing.latency_model and versions.keys() <= known.keys():
        if not (edited := [method for method in versions if versions[method] != known[method]]):
            return timing
        check = Calibration(
            workload, pool, _seconds_allowed(timing, workload), spot_check_points(workload, edited)
        )
        still_hold = check.confirms(timing.latency_model)
        timing = replace(timing, seconds_spent=timing.seconds_spent + check.seconds_spent)
        if still_hold:
            log.info("The earlier calibration still holds for the edited code.")
            return timing
    return _calibrated(timing, workload, pool, is_bound)


def _seconds_allowed(timing: SearchTiming, workload: Workload) -> float:
    hours = workload.space.search.max_worker_hours or math.inf
    return hours * 3600 * _SHARE_OF_HOURS - timing.seconds_spent


def _calibrated(
    timing: SearchTiming, workload: Workload, pool: Pool[Any], is_bound: bool
) -> SearchTiming:
    """Calibrate anew. `is_bound` is for a search that must stay modelled, even with a poor fit."""
    calibration = Calibration(workload, pool, _seconds_allowed(timing, workload))
    latency_model = calibration.run()
    timing = replace(timing, seconds_spent=timing.seconds_spent + calibration.seconds_spent)
    if latency_model is None:
        if not timing.latency_model:
            return timing.measured(calibration.obstacle)
        log.warning("The earlier calibration is kept, since %s.", calibration.obstacle)
        return timing
    if not calibration.holds(latency_model):
        fault = (
            f"the calibration does not hold (its median error is "
            f"{latency_model.median_error:.0%}, and one batch in ten is off by "
            f"{latency_model.high_error:.0%})"
        )
        if not is_bound:
            return timing.measured(fault)
        log.warning("The search's speeds are rough, since %s.", fault)
    if timing.latency_model:
        latency_model = calibration.on_the_scale_of(timing.latency_model, latency_model)
    return replace(timing, latency_model=latency_model)
