"""A sweep keeps restarts few, and counts them in its budget."""

from collections import deque

import pytest

from search.bench.restarts import pick_with_restarts
from search.bench.simulated_table import simulated_decodes
from search.replay.recorded import table_of
from search.replay.replaying import replay
from search.space.sections import SearchSection
from search.store.decodes import DecodeKey
from search.sweep.dispatch import Dispatcher, Queue, Queued


@pytest.fixture(scope="module")
def decodes():
    return simulated_decodes(examples=64).query(
        "topology == 'sklansky' and cache_strategy == 'dfs'"
    )


def queue(server, **options):
    return Queue(
        queued=deque([Queued(DecodeKey("p", "s", 0), 0, True)]), restart_key=server, **options
    )


def test_a_worker_does_not_restart_for_a_short_queue_that_another_is_serving():
    dispatcher, short, long = Dispatcher(1), queue("a"), queue("a", is_worth_sharing=True)
    assert dispatcher.next_queue([short], ["first", "second"]) == (short, "first")
    assert dispatcher.next_queue([short], ["second", "first"]) == (short, "first")
    assert dispatcher.next_queue([short], ["second"]) is None
    assert dispatcher.next_queue([long], ["second"]) == (long, "second")


def test_a_grid_starts_each_server_once_whatever_the_order_of_its_axes(decodes):
    table = table_of(decodes.rename(columns={"threshold": "--threshold"}), {})
    options = SearchSection(strategy="grid", examples=4)
    extra = replay(table, options, restart=50).seconds - replay(table, options).seconds
    assert extra == pytest.approx(3 * 50 * decodes["seconds"].mean())


def test_the_search_picks_about_as_well_as_a_grid_in_a_third_of_its_time(decodes):
    table = table_of(decodes, {})
    auto, grid = (pick_with_restarts(table, name, 0.5, 64, seeds=3) for name in ("auto", "grid"))
    assert auto.seconds < grid.seconds / 3
    assert auto.share_of_speed > 0.8 * grid.share_of_speed
