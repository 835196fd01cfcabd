import runpy
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_gpu_benchmark_runs_to_its_end(cupy, small_benchmark, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    main = runpy.run_path(str(BENCHMARKS / "gpu.py"))["main"]
    sizes = ["--frames", "8", "--disk-frames", "4", "--size", "64", "96", "--runs", "1"]
    main([*sizes, "--folder", str(tmp_path)])
    output = capsys.readouterr().out
    assert output.count("to disk, gpu") == output.count("reserve_frame") == 2
    assert output.count("goal ") == 18
