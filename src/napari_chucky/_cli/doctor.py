"""`napari-chucky doctor`: the back end and the disk mode that a recording would get."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from napari_chucky._cli.output import JsonFlag, say, say_json, say_rows
from napari_chucky._cli.table import say_table
from napari_chucky._writer.sizes import format_bytes, format_shape

if TYPE_CHECKING:
    from napari_chucky._writer.calibration import Benchmark

GIB = 1 << 30


def doctor(
    folder: Annotated[
        str, typer.Argument(metavar="[FOLDER]", help="Where you will record to.")
    ] = ".",
    benchmark: Annotated[
        bool,
        typer.Option(
            "--benchmark",
            help="Also time each codec on the CPU and the GPU, and remember the faster for auto.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show which back end and disk mode will be used, and why."""
    from napari_chucky._writer import doctor

    found = doctor.doctor(folder)
    results = None
    if benchmark:
        from napari_chucky._writer.calibration import run_benchmark

        results = run_benchmark(include_gpu=found.self_test == "passed")
        found = doctor.doctor(folder)  # The results can change the choice of backend.
    if as_json:
        say_json(asdict(found) | ({"benchmark": asdict(results)} if results else {}))
        return
    gpu = {
        "device:": found.device or "none",
        "driver:": found.driver or "not checked",
        "CuPy:": found.cupy or "not checked",
        "nvCOMP:": found.nvcomp or "not checked",
        "self-test:": found.self_test or "not run",
        "CPU threads:": found.cpu_threads,
    }
    say_rows(found.backend_reason, gpu)
    why = {
        "unbuffered": "writes go past the page cache",
        "buffered": "this drive refuses unbuffered writes, which costs CPU time",
    }
    disk = {
        "disk mode:": f"{found.disk_mode} ({why[found.disk_mode]})",
        "sparse files:": "yes" if found.sparse_files else "no (so shards are kept small)",
        "free:": format_bytes(found.free_bytes),
    }
    say_rows(found.folder, disk)
    if results:
        _print_benchmark(results)


def _print_benchmark(benchmark: Benchmark) -> None:
    shape = format_shape(benchmark.frame_shape)
    say(f"Synthetic {shape} uint16 frames, with the default pyramid and the output discarded")
    if rate := benchmark.upload_bytes_per_second:
        say(f"Bare pinned upload: {rate / GIB:.1f} GiB/s")
    rows = [["codec", "backend", "GiB/s", "ratio", "ms per GiB in each stage, over all threads"]]
    for result in benchmark.results:
        stages = (
            f"{stage} {1000 * seconds * GIB / result.bytes_in:.1f}"
            for stage, seconds in result.stage_seconds.items()
        )
        rate_text = f"{result.bytes_per_second / GIB:.2f}"
        ratio_text = f"{result.compression_ratio:.2f}"
        rows.append([result.codec, result.backend, rate_text, ratio_text, ", ".join(stages)])
    say_table(rows)
    for codec, error in benchmark.gpu_errors.items():
        say(f"{codec}: {error}")
