import json
import re
from itertools import product
from operator import itemgetter

import pytest
from typer.testing import CliRunner

from napari_chucky._cli import app
from napari_chucky._writer.settings import CODECS


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *map(str, arguments)], catch_exceptions=False).stdout


def test_doctor_reports_a_working_gpu_and_leaves_no_files(cupy, tmp_path):
    report = json.loads(doctor(tmp_path, "--json"))
    assert (report["backend"], report["self_test"]) == ("gpu", "passed")
    assert report["device"] in report["backend_reason"]
    assert report["driver"].startswith("CUDA 1")
    assert report["nvcomp"][0] in "56"
    assert report["disk_mode"] in ("unbuffered", "buffered")
    assert not list(tmp_path.iterdir())


def test_doctor_says_why_a_gpu_is_passed_over(card, tmp_path):
    card.spoil = lambda kernel, _: card.require(kernel != "pack_segments", "cudaErrorLaunchFailure")
    lines = doctor(tmp_path).splitlines()
    assert lines[0].startswith("Using the CPU: the GPU failed its self-test")
    assert lines[1].split() == ["device:", "Stand-in"]
    assert "cudaErrorLaunchFailure" in lines[5]


def test_doctor_refuses_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(NotADirectoryError, match="is not a folder"):
        doctor(tmp_path / "missing")


def test_the_benchmark_times_each_codec_on_both_backends(cupy, small_benchmark, tmp_path):
    report = json.loads(doctor(tmp_path, "--benchmark", "--json"))
    benchmark = report["benchmark"]
    results = {(result["codec"], result["backend"]): result for result in benchmark["results"]}
    assert results.keys() == set(product(CODECS, ["cpu", "gpu"]))
    assert benchmark["upload_bytes_per_second"] > 0
    gpu, cpu = results["blosc-zstd", "gpu"], results["blosc-zstd", "cpu"]
    assert {"copy", "upload", "reduce", "compress", "download"} <= gpu["stage_seconds"].keys()
    assert gpu["compression_ratio"] > 1.5 > 1 > results["none", "gpu"]["compression_ratio"]
    assert report["backend"] == max(gpu, cpu, key=itemgetter("bytes_per_second"))["backend"]
    assert "blosc-zstd measured" in report["backend_reason"]


def test_the_benchmark_names_a_codec_that_fails_on_the_gpu(card, small_benchmark, tmp_path):
    def fail_blosc_lz4(kernel, arguments):  # It is the only codec that looks for noise.
        if kernel == "build_stream_table":
            card.nvcomp_status.value = 19 if arguments["noise_width"] else 0

    card.spoil = fail_blosc_lz4
    output = doctor(tmp_path, "--benchmark")
    assert re.search(r"Bare pinned upload: [\d.]+ GiB/s", output)
    assert re.search(r"blosc-zstd +gpu +[\d.]+ +[\d.]+ +copy [\d.]+, ", output)
    assert re.search(r"blosc-lz4 +cpu", output)
    assert re.search(r"\nblosc-lz4: .*nvcompErrorCannotCompress", output)


def test_the_benchmark_times_the_cpu_where_there_is_no_gpu(no_gpu, small_benchmark, tmp_path):
    benchmark = json.loads(doctor(tmp_path, "--benchmark", "--json"))["benchmark"]
    assert benchmark["upload_bytes_per_second"] is None
    assert [(r["codec"], r["backend"]) for r in benchmark["results"]] == [
        (c, "cpu") for c in CODECS
    ]
