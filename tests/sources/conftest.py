import pytest
from recorder.conftest import disk_ready  # noqa: F401
from sources.devices import demo_core


@pytest.fixture
def core():
    with demo_core() as made:
        yield made
