import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runners import InputError
from runners.decoding.scan_plan import brent_kung, kogge_stone, network_levels, plan, sklansky
from runners.samplers.scan import ScanSettings

topologies = st.sampled_from([brent_kung, kogge_stone, sklansky])
block_counts = st.integers(1, 130)
strategies = st.sampled_from(["dfs", "bfs", "level", "index"])
draftings = st.sampled_from(["staggered", "all"])


@given(topologies, block_counts)
@example(brent_kung, 1)
def test_a_network_computes_every_prefix_in_order(topology, n):
    # Joining lists does not commute, so a gap, a repeat or a swap would all show.
    values = [[i] for i in range(n)]
    for edges in network_levels(topology, n):
        values = [values[edges[i]] + values[i] if i in edges else values[i] for i in range(n)]
    assert values == [list(range(i + 1)) for i in range(n)]


@given(topologies, block_counts)
def test_depth_is_logarithmic(topology, n):
    depth, bits = len(network_levels(topology, n)), (n - 1).bit_length()
    assert depth <= max(2 * bits - 1, 0) if topology is brent_kung else depth == bits


@pytest.mark.parametrize(
    ("topology", "levels", "edges"), [(kogge_stone, 4, 49), (sklansky, 4, 32), (brent_kung, 7, 26)]
)
def test_textbook_sizes_at_sixteen_blocks(topology, levels, edges):
    network = network_levels(topology, 16)
    assert (len(network), sum(map(len, network))) == (levels, edges)


@given(topologies, block_counts, strategies, draftings)
def test_every_block_is_decoded_and_none_sees_a_later_one(topology, n, strategy, drafting):
    levels = plan(topology, n, strategy, drafting)
    assert {block for level in levels[:2] for block in level.active} == set(range(n))
    assert all(0 not in level.active for level in levels[1:])
    for level in levels:
        assert [max(seen) for seen in level.sees] == list(level.active)


@pytest.mark.parametrize(
    ("strategy", "others"),
    [("dfs", {4, 5}), ("bfs", {4, 5, 6}), ("level", {1, 3, 5}), ("index", set(range(7)))],
)
def test_what_the_last_block_sees(strategy, others):
    level = plan(brent_kung, 8, strategy, "staggered")[2]
    assert level.sees[level.active.index(7)] == others | {7}


def test_staggered_drafting_follows_the_papers_example():
    levels = plan(brent_kung, 4, "bfs", "staggered")
    assert [level.active for level in levels] == [(0, 2), (1, 3), (3,), (2,)]


def test_an_edge_from_a_later_block_is_refused():
    with pytest.raises(InputError, match="0 <- 1"):
        network_levels(lambda n: [{0: 1}], 4)


@pytest.mark.parametrize(("share", "size", "passes"), [(0.25, 10, 3), (0.5, 5, 3), (0.01, 8, 1)])
def test_merge_interval_rounds_halves_up(share, size, passes):
    settings = ScanSettings(gen_length=size, block_size=size, merge_steps=share)
    assert settings.merge_interval == passes


@pytest.mark.parametrize(("ratio", "size", "count"), [(0.28, 25, 7), (0.1, 4, 1), (0, 8, 0)])
def test_remask_count_rounds_up_without_float_error(ratio, size, count):
    assert ScanSettings(gen_length=size, block_size=size, remask_ratio=ratio).remask_count == count
