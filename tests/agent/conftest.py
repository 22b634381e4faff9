import sys

import pytest

from tests.support.agents import Lab

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture
def new_lab(start_daemon):
    """`new_lab(grace, node_timeout=...)` gives a running daemon with no agents yet."""
    labs = []

    def make(grace=30, **daemon):
        labs.append(Lab(start_daemon({"daemon": daemon, "partitions": {"default": {"grace": grace}}})))
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture
def lab(new_lab):
    return new_lab()
