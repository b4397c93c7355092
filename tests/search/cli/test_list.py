import pytest
from typer.testing import CliRunner

from runners import InputError
from search.cli import app


def listed(*arguments):
    return CliRunner().invoke(app, ["list", *arguments], catch_exceptions=False).stdout


def test_the_overview_fits_on_a_screen():
    overview = listed()
    assert len(overview.splitlines()) <= 24
    assert all(name in overview for name in ("scan", "gsm8k", "dkv_cache", "prefix_scan_llada"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("scan", ["remask_ratio = 0.5", "kogge_stone"]),
        ("NI", ["sampler ni:", "rule ni:"]),
        ("gsm8k", ["shots = 5"]),
        ("spaces", ["ni_table_main:", "prefix_scan:"]),
        ("ni_table_main", ["jsttlgdkycy"]),
    ],
)
def test_a_name_or_a_kind_gives_the_details(name, expected):
    assert all(text in listed(name) for text in expected)


def test_an_unknown_name_gets_the_nearest_one():
    with pytest.raises(InputError, match="Did you mean 'fast_dllm'"):
        listed("fastdllm")
