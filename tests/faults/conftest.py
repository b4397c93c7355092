from contextlib import closing

import pytest

from tests.faults.cluster import Cluster
from tests.faults.project import Project


@pytest.fixture(scope="package")
def cluster():
    with closing(Cluster()) as running:
        yield running


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as made:
        yield made
