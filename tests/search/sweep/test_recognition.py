"""Telling a server's new weights from its noise. test_servers.py has the real server."""

import pytest

from search.sweep.recognition import count_changed


def replies(letters):
    return [None if letter == "?" else letter for letter in letters]


@pytest.mark.parametrize(
    ("before", "now", "changed"),
    [
        ("abcdefgh", "abcdefgh", 0),
        ("abcdefgh", "Xbcdefgh", 0),
        ("abcdefgh", "XYcdefgh", 2),
        ("abcdefg?", "XYcdef?h", 0),
        ("abcdefg?", "XYZdef?h", 3),
        ("", "abcdefgh", 0),
    ],
)
def test_a_change_counts_only_if_it_is_beyond_what_did_not_repeat(before, now, changed):
    assert count_changed(replies(before), replies(now)) == changed
