from pathlib import Path

import pytest
from farm import Farm


def pytest_addoption(parser):
    parser.addoption("--framewarden", type=Path, help="the binary to test")


@pytest.fixture
def farm(request, tmp_path):
    """A fresh agent and scheduler, so that no test inherits a lock or a frame."""
    binary = request.config.getoption("--framewarden")
    assert binary, "start these tests with tests/opencue/run"
    with Farm.started(binary, tmp_path) as farm:
        yield farm
