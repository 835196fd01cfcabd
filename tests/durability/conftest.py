import pytest

from napari_chucky._writer import shards

pytest.register_assert_rewrite("durability.survivors")


@pytest.fixture(scope="module")
def no_readers():
    """Nobody reads during the run, so a full shard need not wait before it is finished."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "READER_GRACE_SECONDS", 0.0)
        yield
