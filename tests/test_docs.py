"""Every example, and every Python block and command of the docs, runs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tifffile
from oracles import camera
from typer.main import get_command
from typer.testing import CliRunner

import napari_chucky
from napari_chucky._cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a screen, a camera, a server or a key press, so they are only parsed.
NOT_RUN = re.compile(r"^$|^ipfs |\b(mm|genicam|opencv):|://|--pretrigger")


def python_of(file):
    text = file.read_text(encoding="utf-8")
    return text if file.suffix == ".py" else "".join(re.findall(r"(?s)```python\n(.*?)```", text))


@pytest.mark.parametrize(
    "file", [*filter(python_of, PAGES), *sorted(ROOT.glob("examples/*.py"))], ids=lambda f: f.name
)
def test_it_runs(file, tmp_path, request):
    if "s3://" in python_of(file):
        request.getfixturevalue("s3")
    script = tmp_path / "script.py"
    script.write_text(python_of(file), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def commands_of(page):
    """The arguments of each command, and what it prints where a `$` prompt shows that."""
    text = "".join(re.findall(r"(?s)```(?:sh|console)\n(.*?```)", page.read_text(encoding="utf-8")))
    found = re.findall(r"(?m)^(\$ )?napari-chucky\b(.*)\n(?(1)([^$`]*))", text.replace("\\\n", ""))
    return [(shlex.split(line, comments=True), printed) for _, line, printed in found]


def parse(arguments):
    command, rest = get_command(app), list(arguments)
    while rest and rest[0] in getattr(command, "commands", ()):
        command = command.commands[rest.pop(0)]
    assert not (rest and hasattr(command, "commands")), f"there is no command {rest[0]}"
    command.make_context("napari-chucky", rest)


def shortened(arguments):
    """With a few frames, a brief tuning, and `/data` and the like inside the test's folder."""
    line = re.sub(r"--frames \d+", "--frames 4", shlex.join(arguments)).replace(" /", " ./")
    return shlex.split(line + " --seconds 0.3" * (arguments[0] == "tune"))


@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.name)
def test_its_commands_run(page, tmp_path, monkeypatch):
    """In order, beside the files that the docs take for granted."""
    monkeypatch.chdir(tmp_path)
    for folder in ("frames", "data", "backup"):
        Path(folder).mkdir()
    pixels = camera((2, 64, 64))
    for name in ("cells.tif", "stack.ome.tif"):
        tifffile.imwrite(name, pixels, metadata={"axes": "TYX"})
    for number, plane in enumerate(pixels):
        tifffile.imwrite(f"frames/{number}.tif", plane)
    napari_chucky.convert("frames", "run.ome.zarr", axes="zyx")
    for arguments, printed in commands_of(page):
        parse(arguments)
        if not NOT_RUN.search(" ".join(arguments)):
            done = CliRunner().invoke(app, shortened(arguments), catch_exceptions=False)
            assert done.exit_code == 0, (arguments, done.output)
            assert not printed or done.stdout == printed


def test_the_api_page_lists_every_public_name():
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\|.*\|$", (ROOT / "docs/api.md").read_text("utf-8"))
    assert sorted(rows) == sorted(napari_chucky.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
