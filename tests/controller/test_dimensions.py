"""The dimensions table, from what is typed to what is stored."""

import numpy as np
import pytest
import zarr
from oracles import attributes

from napari_chucky._controller.dimensions import COLUMNS
from napari_chucky._controller.sources import DEMO


def column(controller, name):
    return [row[COLUMNS.index(name)].text for row in controller.setup.rows]


def test_what_is_typed_reaches_the_store(controller, live, until, path):
    for edit in [
        (0, "name", "z"),
        (0, "scale", "2 um"),
        (1, "chunk", "16"),
        (1, "shard", "2"),
        (1, "scale", "0.5µm"),
        (2, "scale", "5e2 nm"),
    ]:
        controller.edit(*edit)
    controller.set_field("codec", "blosc-lz4")
    controller.set_field("levels", "2")
    chunks, shards = (list(map(int, column(controller, name))) for name in ("chunk", "shard"))
    controller.record()
    live.data = live.data + 1
    controller.stop()
    until()
    array, ome = zarr.open_array(path / "0"), attributes(path)["ome"]["multiscales"][0]
    assert (array.chunks[1], array.shards[1]) == (16, 32)
    assert (list(array.chunks), list(array.shards)) == (chunks, list(np.multiply(chunks, shards)))
    assert array.compressors[0].to_dict()["configuration"]["cname"] == "lz4"
    units = [(axis["name"], axis["unit"]) for axis in ome["axes"]]
    assert units == [("z", "micrometer"), ("y", "micrometer"), ("x", "nanometer")]
    assert len(ome["datasets"]) == 2
    assert ome["datasets"][0]["coordinateTransformations"][0]["scale"] == [2, 0.5, 500]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((1, "chunk", "big"), "chunk of axis 'y' must be a whole number, not 'big'"),
        ((1, "chunk", "0"), "chunks for 'y'"),
        ((2, "shard", "-1"), "chunks_per_shard for 'x'"),
        ((0, "size", "2.5"), "size of axis 't' must be a whole number"),
        ((1, "scale", "fine"), "such as 0.5 µm"),
        ((1, "scale", "0"), "above 0"),
        ((1, "scale", "3 s"), "not a unit of space"),
        ((1, "name", "x"), "x"),
    ],
)
def test_a_bad_cell_disables_record_until_it_is_cleared(controller, edit, message):
    before = controller.setup.rows
    controller.edit(*edit)
    assert message in controller.status.text
    assert not controller.can_toggle
    assert column(controller, edit[1])[edit[0]] == edit[2]
    controller.edit(*edit[:2], "")
    assert controller.can_toggle
    assert controller.setup.rows == before


def test_the_table_follows_the_layer_and_keeps_what_was_typed(controller, live):
    controller.edit(1, "chunk", "16")
    live.data = np.zeros((20, 30), np.uint8)
    live.scale, live.units = (0.1, 0.2), ("um", "um")
    controller.poll()
    assert column(controller, "size") == ["", "20", "30"]
    assert column(controller, "scale") == ["", "0.1 µm", "0.2 µm"]
    assert column(controller, "chunk")[1] == "16"
    controller.edit(1, "scale", "3 um")
    controller.pick(DEMO)
    assert [cell.text for row in controller.setup.rows for cell in row if cell.typed] == ["16"]


def test_frames_can_be_stage_positions(controller, viewer, live, until, path):
    controller.edit(0, "name", "p")
    live.data = frame = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    controller.unfold("chunks", True)
    until()
    assert controller.bench.trial.result.compression_ratio > 1
    controller.record()
    for offset in (1, 2):
        live.data = frame + offset
    controller.stop()
    until()
    assert attributes(path)["napari_chucky"]["images"] == ["0", "1"]
    np.testing.assert_array_equal(viewer.layers["Preview: run"].data[0], [frame + 1, frame + 2])
