import signal
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=5000)
settings.load_profile("seeded")

pytest_plugins = ["standin.fixtures", "buckets"]
pytest.register_assert_rewrite("oracles", "recordings")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ome.zarr"


@pytest.fixture(autouse=True)
def _nothing_remembered(tmp_path_factory, monkeypatch):
    """The dock starts from its defaults, and the developer's own settings are left alone."""
    folder = tmp_path_factory.getbasetemp() / "config" / uuid4().hex
    monkeypatch.setenv("NAPARI_CHUCKY_CONFIG", str(folder))
