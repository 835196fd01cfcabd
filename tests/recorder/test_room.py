from napari_chucky import DemoCamera, Recorder
from napari_chucky._recorder import disk


def test_a_drive_with_no_sparse_files_keeps_room_for_its_reservations(path, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda path: 150_000_000)

    def frames_that_fit(sparse):
        monkeypatch.setattr(disk, "has_sparse_files", lambda folder: sparse)
        room = disk.DiskRoom(path, Recorder(DemoCamera(256), path).job)
        room.measure(0, 0, 0)
        return room.frames

    assert frames_that_fit(sparse=True) > 500
    assert frames_that_fit(sparse=False) <= 0
