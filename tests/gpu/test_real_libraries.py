"""All that NVIDIA's own libraries can confirm with no card."""

import io
import re
import sys
from contextlib import nullcontext

import pytest

from napari_chucky import Axis, Settings, plan
from napari_chucky._writer import cuda
from napari_chucky._writer.backends.gpu import device, kernels, nvcomp
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.gpu_budget import ALIGNMENT, LaunchConfig, WorkspaceSizes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CI installs CUDA only on Linux")


@pytest.fixture
def no_current_device(monkeypatch):
    monkeypatch.setattr("cupy.cuda.Device", nullcontext)


@pytest.mark.parametrize("architecture", ["75", "90"])
@pytest.mark.parametrize("item_bytes", [1, 2, 4, 8])
def test_every_kernel_compiles_with_no_local_memory(item_bytes, architecture):
    from cuda.core import Program, ProgramOptions

    source, log = kernels.build_source(item_bytes), io.StringIO()
    options = ProgramOptions(
        arch=f"sm_{architecture}",
        std="c++17",
        ftz=True,
        fma=False,
        ptxas_options="-v",
        no_cache=True,
    )
    Program(source, "c++", options).compile("cubin", logs=log)
    pattern = r"properties for (\w+)\n\D*(\d+) bytes stack frame, (\d+) bytes spill"
    reports = {name: sizes for name, *sizes in re.findall(pattern, log.getvalue())}
    assert reports == {name: ["0", "0"] for name in re.findall(r"KERNEL (\w+)\(", source)}


@pytest.mark.parametrize("codec", ["lz4", "zstd", "blosc-lz4", "blosc-zstd"])
@pytest.mark.parametrize("edge", [1, 5, 100, 512, 2896])
def test_the_plan_leaves_nvcomp_the_room_that_it_asks_for(no_current_device, codec, edge):
    settings = Settings(backend="gpu", codec=codec, chunks={"t": 1, "y": edge, "x": edge})
    tiers = plan([Axis("t"), Axis("y", edge), Axis("x", edge)], "uint16", settings).tiers
    config, compressor = LaunchConfig.from_tier(tiers[0]), nvcomp.Compressor(settings.compressor)
    assert ALIGNMENT % compressor.alignment() == 0
    assert (
        config.max_stream_bytes
        < compressor.slot_bytes(config.max_stream_bytes)
        <= config.max_payload_bytes
    )
    if settings.compressor == "lz4":  # Zstandard's figure needs a card
        scratch = compressor.scratch_bytes(config.max_streams, config.max_stream_bytes)
        assert 0 < scratch <= WorkspaceSizes.from_tiers(tiers).nvcomp_bytes


def test_nvcomp_explains_an_error(no_current_device):
    with pytest.raises(DeviceError, match=r"nvCOMP reported .*(?i:large|size)"):
        nvcomp.Compressor("lz4").slot_bytes(1 << 30)


@pytest.mark.filterwarnings("ignore:Exception ignored in. <cyfunction Stream.__del__")
@pytest.mark.skipif(not cuda.why_no_gpu(), reason="with a card, these calls would take effect")
@pytest.mark.parametrize(
    "call",
    [
        lambda d, null: device.get_free_bytes(),
        lambda d, null: d.allocate(16),
        lambda d, null: d.allocate_pinned(4096),
        lambda d, null: d.get_mapped_address(4096),
        lambda d, null: d.create_stream(),
        lambda d, null: d.start_copy(4096, 8192, 16, null),
        lambda d, null: d.copy_if_pinned(4096, 8192, 16, null),
        lambda d, null: d.record_event(null),
    ],
)
def test_cupy_accepts_our_calls_as_far_as_the_missing_driver(no_current_device, monkeypatch, call):
    import cupy

    monkeypatch.setattr(device, "_compile_module", lambda item_bytes: None)
    with (
        pytest.raises(DeviceError, match=r"cudaError(InsufficientDriver|NoDevice)"),
        device.on_device(),
    ):
        call(device.Device(2), cupy.cuda.Stream.null)


@pytest.mark.parametrize("codec", ["blosc-lz4"])
@pytest.mark.parametrize("chunks", [{}, {"t": 64}, {"t": 64, "y": 64, "x": 64}])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_camera_needs_under_1_gib_of_device_memory(codec, chunks, dtype):
    settings = Settings(backend="gpu", codec=codec, chunks=chunks)
    layout = plan([Axis("t"), Axis("y", 2048), Axis("x", 2304)], dtype, settings)
    assert layout.gpu_memory_bytes < 1 << 30
