import gc
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from oracles import attributes, camera, read, validate
from recordings import check

from napari_chucky import Axis, Settings, Writer, info, plan, verify
from napari_chucky._writer.sinks.discard import DiscardSink

PICTURE = [Axis("y", 40, scale=0.5, unit="um"), Axis("x", 50, scale=500, unit="nm")]
CHANNELS = Axis("c", labels=["DAPI", "GFP <&\x01>"])
PLACES = [{"x": 100.0 * i, "y": -20.0, "z": 3.0} for i in range(4)]
POSITIONS = Axis("p", labels=["../a", "Zoë", "<b>", "d"], coordinates=PLACES)
PLATE = Axis("p", wells=["b07", "A1", "B7", "AA 2"], coordinates=PLACES)
FRAMES = camera((24, 40, 50))


def record(path, positions, frames, **options):
    axes = [Axis("t"), positions, CHANNELS, *PICTURE]
    with Writer(path, axes, "uint16", Settings(levels=2), **options) as writer:
        writer.append(frames)
    return writer.layout


@pytest.mark.parametrize("frames", [0, 3, 11, 24])
@pytest.mark.parametrize("positions", [POSITIONS, PLATE])
def test_both_validators_accept_a_run_that_stops_anywhere(path, positions, frames):
    layout = record(path, positions, FRAMES[:frames])
    validate(path)
    assert verify(path).ok
    if frames:
        check(path, layout, FRAMES[:frames])


def test_each_position_is_an_image_with_its_name_and_its_place(path):
    record(path, POSITIONS, FRAMES[:11])
    found = info(path)
    assert (found.images, found.shape) == (["0", "1", "2", "3"], [4, 2, 2, 40, 50])
    assert [len(read(path, f"{image}/0")) for image in found.images] == [2, 2, 1, 1]
    np.testing.assert_array_equal(read(path, "2/0")[0], FRAMES[4:6])
    (multiscale,) = attributes(path / "1")["ome"]["multiscales"]
    assert multiscale["name"] == "Zoë"
    shifts = [d["coordinateTransformations"][1]["translation"] for d in multiscale["datasets"]]
    assert shifts == [[0, 0, -20, 100_000], [0, 0, -19.75, 100_250]]
    assert attributes(path / "1")["position"]["coordinates"] == PLACES[1]
    assert attributes(path / "3")["ome"]["omero"]["channels"][1]["window"]["end"] < 1000

    images = ElementTree.parse(path / "OME/METADATA.ome.xml").getroot()
    assert [image.get("Name") for image in images] == list(POSITIONS.labels)
    stage, pixels = images[2]
    assert (stage.get("X"), stage.get("XUnit")) == ("200.0", "µm")
    assert [pixels.get(f"Size{letter}") for letter in "TCZYX"] == ["1", "2", "1", "40", "50"]
    assert pixels.get("PhysicalSizeX") == "0.5"
    assert pixels[1].get("Name") == "GFP <&\ufffd>"


def test_wells_make_a_plate(path):
    record(path, PLATE, FRAMES)
    assert info(path).images == ["B/7/0", "A/1/0", "B/7/1", "AA/2/0"]
    plate = attributes(path)["ome"]["plate"]
    assert plate["wells"][2] == {"path": "AA/2", "rowIndex": 26, "columnIndex": 1}
    assert (len(plate["rows"]), len(plate["columns"]), plate["field_count"]) == (27, 7, 2)
    np.testing.assert_array_equal(read(path, "B/7/1/0")[2], FRAMES[20:22])


def test_a_position_that_comes_first_grows_in_time(path):
    with Writer(path, [Axis("p"), Axis("t", 5), *PICTURE], "uint16") as writer:
        writer.append(FRAMES[:7])
    assert [len(read(path, f"{image}/0")) for image in info(path).images] == [5, 2]


@pytest.mark.parametrize("positions", [POSITIONS, PLATE])
def test_a_resume_forgets_positions_that_were_never_counted(path, positions):
    axes = [Axis("t"), positions, CHANNELS, *PICTURE]
    with Writer(path, axes, "uint16", Settings(levels=2)) as writer:
        writer.append(FRAMES[:3])
        writer.flush()
        counted = (path / "zarr.json").read_bytes()
        writer.append(FRAMES[::-1])
    (path / "zarr.json").write_bytes(counted)
    record(path, positions, FRAMES[3:4], resume=True)
    record(twin := path.with_name("twin.zarr"), positions, FRAMES[:4])
    files = [{f.relative_to(p) for f in p.glob("[!f]*/**/*") if f.is_file()} for p in (path, twin)]
    assert files[0] == files[1]
    check(path, record(path, positions, FRAMES[4:], resume=True), FRAMES)


def test_verify_names_the_frames_of_a_lost_position(path):
    record(path, POSITIONS, FRAMES)
    (path / "2/0/c/0/0/0/0").unlink()
    assert verify(path).damaged_ranges == [[4, 6], [12, 14], [20, 22]]


def test_a_full_plate_takes_little_more_memory_than_a_few_positions(path):
    def held(count):
        wells = [f"{'ABCDEFGHIJKLMNOP'[i // 216]}{i // 9 % 24 + 1}" for i in range(count)]
        axes = [Axis("t"), Axis("p", wells=wells), *PICTURE]
        with Writer(path, axes, "uint16", Settings(backend="cpu"), _sink=DiscardSink()) as writer:
            tracemalloc.start()
            writer.append(np.broadcast_to(FRAMES[0], (count, 40, 50)))
            writer.flush()
            gc.collect()
            size = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        return size

    assert held(384 * 9) - held(4) < 384 * 9 * 5000  # an index alone is 16 kB


@pytest.mark.skipif(not hasattr(psutil.Process, "num_fds"), reason="counts file descriptors")
def test_many_positions_keep_few_files_open(path):
    before = psutil.Process().num_fds()
    with Writer(path, [Axis("t"), Axis("p", 150), *PICTURE], "uint16") as writer:
        writer.append(np.broadcast_to(FRAMES[0], (150, 40, 50)))
        writer.flush()
        assert psutil.Process().num_fds() - before < 45


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Axis("p", wells=["../x"]), "not a well"),
        (lambda: Axis("p", wells=["A0"]), "not a well"),
        (lambda: Axis("c", wells=["A1"]), "Only stage positions"),
        (lambda: Axis("p", coordinates=[(1, 2)]), "not a stage position"),
        (lambda: Axis("p", 2, coordinates=[{"x": 1}]), "size 2 but 1 coordinates"),
        (lambda: plan([*PICTURE, POSITIONS], "uint8"), "before the picture"),
        (lambda: plan([Axis("p", 10**6), *PICTURE], "uint8"), "100,000 positions"),
        (lambda: plan([PLATE, *PICTURE], "uint8", Settings(chunks={"p": 2})), "no chunk or shard"),
    ],
)
def test_bad_positions_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
