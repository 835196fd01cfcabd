import json

import pytest
from oracles import attributes, camera, read, validate

from napari_chucky import Axis, Settings, Writer

AXES = [
    Axis("t", scale=5, unit="s"),
    Axis("z", 6, scale=300, unit="nm"),
    Axis("c", labels=["DAPI", 'Zoë "GFP" <b>'], colors=["blue", "#00ff80"]),
    Axis("y", 40, scale=0.1, unit="µm"),
    Axis("x", 50, scale=0.1, unit="um"),
]


@pytest.fixture
def store(path):
    frames = camera((2, 6, 2, 40, 50))
    frames[:, :, 1] += 5000
    with Writer(path, AXES, "uint16", Settings(levels=4)) as writer:
        writer.append(frames)
    return path


def test_two_independent_validators_accept_the_store(store):
    validate(store)


def test_levels_stay_in_place_and_z_halves_once_that_keeps_voxels_cubic(store):
    (multiscale,) = attributes(store)["ome"]["multiscales"]
    assert multiscale["axes"] == [
        {"name": "t", "type": "time", "unit": "second"},
        {"name": "c", "type": "channel"},
        {"name": "z", "type": "space", "unit": "nanometer"},
        {"name": "y", "type": "space", "unit": "micrometer"},
        {"name": "x", "type": "space", "unit": "micrometer"},
    ]
    transforms = [dataset["coordinateTransformations"] for dataset in multiscale["datasets"]]
    assert [scale["scale"][2] for scale, _ in transforms] == [300, 300, 300, 600]
    assert transforms[3][0]["scale"] == pytest.approx([5, 1, 600, 0.8, 0.8])
    assert transforms[3][1]["translation"] == pytest.approx([0, 0, 150, 0.35, 0.35])
    assert read(store, 3).shape == (2, 2, 3, 5, 7)


def test_channels_have_their_names_colours_and_contrast(store):
    dapi, gfp = attributes(store)["ome"]["omero"]["channels"]
    assert (dapi["label"], dapi["color"]) == ("DAPI", "0000FF")
    assert (gfp["label"], gfp["color"]) == ('Zoë "GFP" <b>', "00FF80")
    assert 0 < dapi["window"]["start"] < dapi["window"]["end"] < 5000 < gfp["window"]["start"]


def test_the_defaults_are_sharded_compressed_and_checksummed(store):
    (sharding,) = json.loads((store / "0/zarr.json").read_text())["codecs"]
    assert [codec["name"] for codec in sharding["configuration"]["codecs"]][-2:] == [
        "blosc",
        "crc32c",
    ]
    assert sharding["configuration"]["index_codecs"][-1] == {"name": "crc32c"}


def test_axes_that_ome_cannot_describe_get_levels_but_no_ome_attribute(path):
    axes = [Axis("angle", 2), Axis("phase", 2), *AXES[3:]]
    with Writer(path, axes, "uint16", Settings(levels=2)) as writer:
        writer.append(camera((2, 2, 40, 50)))
    assert "ome" not in attributes(path)
    assert read(path, 1).shape == (2, 2, 20, 25)
