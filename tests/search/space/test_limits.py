"""Input far beyond real use is refused before any work."""

import gzip
import tracemalloc

import pytest

from runners import InputError
from runners.common.tables import read_rows
from search.space.load import load_space


@pytest.mark.parametrize(
    "override",
    [
        "task.samples=1000000000",
        "task.problems=1000000000",
        "workers.batch_size=20000",
        "workers.threads=100000",
    ],
)
def test_a_count_past_its_limit_is_refused(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        load_space("prefix_scan_arithmetic", [override])


def test_a_compressed_file_is_refused_by_its_expanded_size_without_holding_it(tmp_path):
    (path := tmp_path / "large.jsonl.gz").write_bytes(gzip.compress(bytes(2**24)) * 200)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="expands to over 2 GiB"):
            read_rows(path, ["prompt"])
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
