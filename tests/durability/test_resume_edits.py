"""A resume preserves what the user edited in the store's metadata."""

import json
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
import zarr
from durability.test_resume import abandon, contents, documents_that_count, restore
from oracles import attributes, camera, read, validate

from napari_chucky import Axis, Recorder, Settings, Writer, WriterGroup, info, verify

pytestmark = pytest.mark.usefixtures("no_readers")

PLANE = [Axis("y", 16, scale=1.0, unit="um"), Axis("x", 24, scale=1.0, unit="um")]
CHANNEL = Axis("c", labels=["DAPI"])
COORDINATES = [{"x": 100.0 * index, "y": 7.0} for index in range(3)]
AXES = {
    "image": [Axis("t"), CHANNEL, *PLANE],
    "series": [Axis("t"), Axis("p", coordinates=COORDINATES), CHANNEL, *PLANE],
    "plate": [Axis("t"), Axis("p", wells=["A1", "A1", "B2"]), CHANNEL, *PLANE],
}
IMAGES = {"image": [""], "series": ["0", "1", "2"], "plate": ["A/1/0", "A/1/1", "B/2/0"]}
FRAMES = camera((6, 16, 24))
XML = "OME/METADATA.ome.xml"


def append_frames(path, frames, axes=None, **options):
    with Writer(path, axes, resume=True, **options) as writer:
        writer.append(frames, values={"laser": 1.5})


@contextmanager
def edit_attributes(path):
    node = zarr.open(path, mode="r+")
    edited = node.attrs.asdict()
    yield edited
    node.attrs.update(edited)


def get_transformations(ome):
    return ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]


def correct_image(path):
    with edit_attributes(path) as edited:
        get_transformations(edited["ome"])[0]["scale"][-2:] = [0.325, 0.325]
        edited["ome"]["omero"]["channels"][0] |= {"label": "Hoechst", "color": "0000FF"}


def get_calibration(path):
    ome = zarr.open_group(path, mode="r").attrs["ome"]
    channel = ome["omero"]["channels"][0]
    return get_transformations(ome)[0]["scale"][-2:], channel["label"], channel["color"]


CORRECTED = ([0.325, 0.325], "Hoechst", "0000FF")


def annotate_nodes(path):
    nodes = [file.parent.relative_to(path) for file in path.rglob("zarr.json")]
    for node in nodes:
        with edit_attributes(path / node) as edited:
            edited["notes"] = f"on {node}"
    return nodes


def assert_annotated(path, nodes):
    actual = [zarr.open(path / node, mode="r").attrs.get("notes") for node in nodes]
    assert actual == [f"on {node}" for node in nodes]


@pytest.mark.parametrize("ending", ["close", "kill"])
@pytest.mark.parametrize("kind", AXES)
def test_edits_survive_and_new_positions_inherit_corrections(path, kind, ending):
    with Writer(path, AXES[kind], "uint16") as writer:
        writer.append(FRAMES[0], values={"laser": 1.5})
        if ending == "kill":
            writer.flush()
            abandon(writer, path)
    correct_image(path / IMAGES[kind][0])
    nodes = annotate_nodes(path)
    for frames in (FRAMES[1:2], FRAMES[2:]):
        append_frames(path, frames)
    assert_annotated(path, nodes)
    for index, image in enumerate(IMAGES[kind]):
        assert get_calibration(path / image) == CORRECTED
        np.testing.assert_array_equal(read(path / image)[:, 0], FRAMES[index :: len(IMAGES[kind])])
    assert verify(path).ok
    validate(path)


@pytest.mark.parametrize("kind", ["image", "plate"])
def test_edits_survive_on_s3(s3, kind):
    append_frames(s3.url, FRAMES[0], AXES[kind])
    copy = s3.download()
    correct_image(copy / IMAGES[kind][0])
    nodes = annotate_nodes(copy)
    for file in copy.rglob("zarr.json"):
        key = f"{s3.key}/{file.relative_to(copy).as_posix()}"
        s3.client.put_object(Bucket="lab", Key=key, Body=file.read_bytes())
    append_frames(s3.url, FRAMES[1:3], metadata={"day": 2})
    assert_annotated(s3.download(), nodes)
    assert all(get_calibration(copy / image) == CORRECTED for image in IMAGES[kind])
    assert [part["metadata"] for part in info(s3.url).parts] == [{}, {"day": 2}]


def test_new_positions_inherit_the_name_of_a_channel_that_has_no_axis(path):
    append_frames(path, FRAMES[0], [Axis("t"), Axis("p", 2), *PLANE])
    correct_image(path / "0")
    append_frames(path, FRAMES[1])
    assert get_calibration(path / "1") == CORRECTED


def test_each_position_keeps_its_own_edits(path):
    append_frames(path, FRAMES[:2], AXES["series"])
    correct_image(path / "1")
    with edit_attributes(path / "1") as edited:
        edited["position"]["name"] = edited["ome"]["multiscales"][0]["name"] = "control"
        get_transformations(edited["ome"])[1]["translation"][-1] = 55.0
    append_frames(path, FRAMES[2:])
    assert attributes(path / "1")["ome"]["multiscales"] == edited["ome"]["multiscales"]
    assert attributes(path / "1")["position"]["name"] == "control"
    assert get_calibration(path / "0") == get_calibration(path / "2") != CORRECTED
    assert get_transformations(attributes(path / "2")["ome"])[1]["translation"][-2:] == [7, 200]


def test_a_plate_keeps_edited_wells_and_forgets_uncommitted_ones(path):
    with Writer(path, AXES["plate"], "uint16") as writer:
        writer.append(FRAMES[0])
        writer.flush()
        committed = documents_that_count(path)
        writer.append(FRAMES[1:3])
    restore(committed)
    with edit_attributes(path) as edited:
        edited["ome"]["plate"] |= {"name": "screen 4", "acquisitions": [{"id": 0}]}
    with edit_attributes(path / "A/1") as edited:
        edited["ome"]["well"]["images"][0]["acquisition"] = 0
    Writer(path, resume=True).close()
    assert attributes(path / "A/1")["ome"]["well"]["images"] == [{"path": "0", "acquisition": 0}]
    append_frames(path, FRAMES[1:3])
    plate = attributes(path)["ome"]["plate"]
    assert (plate["name"], plate["acquisitions"]) == ("screen 4", [{"id": 0}])
    assert [well["path"] for well in plate["wells"]] == ["A/1", "B/2"]
    images = attributes(path / "A/1")["ome"]["well"]["images"]
    assert images == [{"path": "0", "acquisition": 0}, {"path": "1"}]


@pytest.mark.parametrize("rewritten", [False, True])
def test_edited_ome_xml_survives_and_grows(path, rewritten):
    append_frames(path, FRAMES[:2], AXES["series"])
    text = (path / XML).read_text("utf-8").replace('SizeX="1.0"', 'SizeX="0.325"')
    text = text.replace("DAPI", "Hoechst").replace("</OME>", "<StructuredAnnotations/></OME>")
    if rewritten:  # ElementTree gives each tag a namespace prefix.
        text = ElementTree.tostring(ElementTree.fromstring(text), "unicode")
    (path / XML).write_text(text, "utf-8")
    append_frames(path, FRAMES[2:4])
    root = ElementTree.parse(path / XML).getroot()
    namespace = root.tag.removesuffix("OME")
    assert [child.tag.removeprefix(namespace) for child in root] == [
        *["Image"] * 3,
        "StructuredAnnotations",
    ]
    assert [
        (pixels.get("ID"), pixels.get("SizeT"), pixels.get("PhysicalSizeX"), pixels[0].get("Name"))
        for pixels in root.iter(f"{namespace}Pixels")
    ] == [(f"Pixels:{index}", size, "0.325", "Hoechst") for index, size in enumerate("211")]


@pytest.mark.parametrize("key", [XML, "1/zarr.json"])
def test_an_unreadable_edit_is_refused_and_not_overwritten(path, key):
    append_frames(path, FRAMES[:2], AXES["series"])
    (path / key).write_bytes((path / key).read_bytes()[:-1])
    before = contents(path)
    with pytest.raises(ValueError, match="is damaged"):
        Writer(path, resume=True)
    assert contents(path) == before


@pytest.mark.parametrize("from_release", [False, True])
def test_contrast_follows_new_frames_unless_it_was_edited(path, from_release):
    def append_ramps(*maxima):
        ramps = [np.linspace(10, end, 16 * 24).reshape(16, 24) for end in maxima]
        axes = [Axis("t"), Axis("c", 3), *PLANE]
        append_frames(path, np.uint16(ramps), axes, settings=Settings(chunks={"t": 1}))

    append_ramps(100, 100)
    with edit_attributes(path) as edited:
        edited["ome"]["omero"]["channels"][0]["window"] |= {"start": 20.0, "end": 50.0}
        if from_release:  # Version 0.1.0 did not record which windows it had sampled.
            del edited["ome"]["omero"]["napari_chucky_windows"]
    append_ramps(200)
    append_ramps(300, 300, 300)
    windows = [channel["window"] for channel in attributes(path)["ome"]["omero"]["channels"]]
    expected = [(20, 50), (10, 100 if from_release else 300), (10, 300)]
    assert [(window["start"], window["end"]) for window in windows] == expected


def test_axes_may_be_the_recorded_or_the_corrected_ones(path):
    def build_axes(label, scale):
        plane = [Axis(axis.name, axis.size, scale=scale, unit="um") for axis in PLANE]
        return [Axis("t"), Axis("c", labels=[label]), *plane]

    append_frames(path, FRAMES[0], AXES["image"])
    correct_image(path)
    append_frames(path, FRAMES[1], build_axes("DAPI", 1.0))
    append_frames(path, FRAMES[2], build_axes("Hoechst", 0.325))
    with pytest.raises(ValueError, match=r"scale of axis 'y' is 0\.325, not 0\.5"):
        Writer(path, build_axes("DAPI", 0.5), resume=True)
    assert (info(path).frames, get_calibration(path)) == (3, CORRECTED)


def test_an_attribute_on_an_8_bit_level_is_not_damage(path):
    append_frames(path, FRAMES[0].astype("uint8"))
    nodes = annotate_nodes(path)
    assert verify(path).ok
    append_frames(path, FRAMES[1].astype("uint8"))
    assert_annotated(path, nodes)
    np.testing.assert_array_equal(read(path), FRAMES[:2].astype("uint8"))


def test_a_store_with_no_axes_keeps_its_attributes(path):
    with Writer(path) as writer:
        writer.skip()
    nodes = annotate_nodes(path)
    append_frames(path, FRAMES[0])
    assert_annotated(path, nodes)
    validate(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_metadata_does_not_hide_new_frames(path):
    append_frames(path, FRAMES[0])
    zarr.consolidate_metadata(path)
    append_frames(path, FRAMES[1:])
    np.testing.assert_array_equal(zarr.open_group(path, mode="r")["0"], FRAMES)


def test_a_group_keeps_its_attributes_when_resumed_or_joined(path):
    arrays = dict.fromkeys(["left", "right"], (AXES["image"], "uint16"))
    with WriterGroup(path, arrays) as group:
        group["left"].append(FRAMES[0])
    correct_image(path / "left")
    nodes = annotate_nodes(path)
    with WriterGroup(path, arrays, resume=True) as group:
        group["left"].append(FRAMES[1])
    Recorder(FRAMES, path / "third").start().wait()
    assert_annotated(path, nodes)
    assert get_calibration(path / "left") == CORRECTED
    document = json.loads((path / "OME/zarr.json").read_text())
    assert document["attributes"]["ome"]["series"] == ["left", "right", "third"]
