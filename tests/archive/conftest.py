import pytest
from duplicates import MIB, noise, write


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", {"big": noise(3 * MIB), "sub/small": noise(5000, 1)})
