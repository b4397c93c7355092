"""Decides whether a launch's search takes measured or modelled seconds: `search.timing`."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.workers.pool import Pool
from search.space.load import Space
from search.space.workload import Workload
from search.store.timing import SearchTiming, earlier_timing
from search.sweep.calibration import Calibration, method_versions, spot_check_points

log = logging.getLogger(__name__)
_SHARE_OF_HOURS = 0.15


def planned_timing(space: Space, folder: Path) -> SearchTiming:
    """What the space and the folder call for, before any calibration. A conflict is refused."""
    earlier, has_begun = earlier_timing(folder)
    wanted, unpriced = space.search.timing, space.unpriced_metrics
    if wanted == "measured":
        return earlier.measured("search.timing says so")
    if wanted == "modelled":
        if unpriced:
            raise InputError(f"search.timing is modelled, but {unpriced[0]} can only be measured.")
        if has_begun and not earlier.prices:
            raise InputError(
                f"{folder} began with measured time, and a run goes on as it began. For modelled "
                f"time, launch into a new folder with --out and --reuse {folder}."
            )
    elif unpriced:
        return earlier.measured(f"{unpriced[0]} cannot be modelled")
    elif has_begun:
        return earlier
    elif not space.search.confirm:
        return earlier.measured("with no confirmation, its speeds are the ones reported")
    return replace(earlier, modelled=True, reason="")


def settle_timing(workload: Workload, folder: Path, pool: Pool[Any]) -> SearchTiming:
    """Calibrate if the plan needs it, and say what the search will take as seconds."""
    space = workload.space
    timing, (earlier, has_begun) = planned_timing(space, folder), earlier_timing(folder)
    if timing.modelled:
        is_bound = space.search.timing == "modelled" or has_begun
        timing = _with_prices(timing, workload, pool, is_bound)
    if timing.modelled and timing.prices:
        error = timing.prices.median_error
        log.info("The search uses modelled time, with a median error of %.1f%%.", error * 100)
        if not workload.model.can_share_passes:
            log.info("No passes are shared between settings: this model's cache is transformers'.")
    else:
        log.info("The search uses measured time: %s.", timing.reason)
    if has_begun and earlier.modelled != timing.modelled:
        log.warning("Modelled and measured times are never mixed, so the search starts again.")
    return timing


def _with_prices(
    timing: SearchTiming, workload: Workload, pool: Pool[Any], is_bound: bool
) -> SearchTiming:
    """Keep the earlier prices if they cover every method, and still hold for edited code."""
    known, versions = timing.calibrated_for, method_versions(workload)
    timing = replace(timing, calibrated_for={**known, **versions})
    if timing.prices and versions.keys() <= known.keys():
        if not (edited := [method for method in versions if versions[method] != known[method]]):
            return timing
        check = Calibration(
            workload, pool, _seconds_allowed(timing, workload), spot_check_points(workload, edited)
        )
        still_hold = check.confirms(timing.prices)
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
    """`is_bound` is for a search that must stay modelled, if there are any prices at all."""
    calibration = Calibration(workload, pool, _seconds_allowed(timing, workload))
    prices = calibration.run()
    timing = replace(timing, seconds_spent=timing.seconds_spent + calibration.seconds_spent)
    if prices is None:
        if not timing.prices:
            return timing.measured(calibration.obstacle)
        log.warning("The earlier prices stay, since %s.", calibration.obstacle)
        return timing
    if not calibration.holds(prices):
        fault = (
            f"the calibration does not hold (its median error is {prices.median_error:.0%}, and "
            f"one batch in ten is off by {prices.high_error:.0%})"
        )
        if not is_bound:
            return timing.measured(fault)
        log.warning("The search's speeds are rough, since %s.", fault)
    if timing.prices:
        prices = calibration.on_the_scale_of(timing.prices, prices)
    return replace(timing, prices=prices)
