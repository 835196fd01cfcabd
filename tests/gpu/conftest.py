import pytest

from napari_chucky._writer import cuda


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "DRIVER", "no-such-driver")
    cuda.why_no_gpu.cache_clear()
    yield
    cuda.why_no_gpu.cache_clear()
