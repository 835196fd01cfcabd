import threading

import pytest

from napari_chucky import Writer


@pytest.fixture
def disk_ready(monkeypatch):
    """The writer takes no frame while this event is clear, as behind a stalled disk."""
    ready, append = threading.Event(), Writer.append

    def stalled(writer, array, **facts):
        ready.wait()
        append(writer, array, **facts)

    monkeypatch.setattr(Writer, "append", stalled)
    yield ready
    ready.set()
