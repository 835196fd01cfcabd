"""The dock's present state, as a script and as a command."""

from __future__ import annotations

import os
import shlex
import subprocess
from dataclasses import fields, replace
from typing import Any

from napari_chucky._controller.output import unused_path
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._presets import as_flags, as_text, changed_values
from napari_chucky._recorder.job import Job
from napari_chucky._writer.axes import Axis

OPEN_SECONDS = 10  # for a recording that has no end of its own


def as_python(sources: SourcePicker, output: str, job: Job, setup: Setup) -> str:
    spec, options = sources.spec, _options(sources, job, setup)
    in_viewer = not isinstance(spec, str)
    imports, names, source = [], {"Recorder", "Settings"}, repr(spec)
    if sources.choice.layer is not None:
        source = f"viewer.layers[{sources.choice.label!r}]"
    elif in_viewer:
        imports, source = ["from pymmcore_plus import CMMCorePlus"], "CMMCorePlus.instance()"
    lines = [f"settings = Settings({', '.join(_keywords(changed_values(setup.settings)))})"]
    if not in_viewer and _is_open(job):
        options["seconds"] = OPEN_SECONDS
    indent, start = "", []
    if "pretrigger" in options:
        own: dict[str, Any] = {
            name: options.pop(name) for name in ("fps", "pretrigger") if name in options
        }
        live = f"LiveView({', '.join([source, *_keywords(own)])})"
        names, source, indent = {*names, "LiveView"}, "live", "" if in_viewer else "    "
        start = [f"live = {live}" if in_viewer else f"with {live} as live:"]
        if "exposure_ms" in options:
            start.append(f"{indent}live.exposure_ms = {as_text(options.pop('exposure_ms'))}")
        moment = "# Run the rest when the moment has come. live.close() ends the live view."
        start.append(moment if in_viewer else '    input("Press Enter to record.")')
    arguments = [source, repr(str(unused_path(output))), "settings", *_keywords(options)]
    if job.layout.axes != tuple(job.kept.axes):
        lines += ["axes = [", *(f"    {_axis(axis)}," for axis in job.layout.axes), "]"]
        arguments, names = [*arguments, "axes=axes"], {*names, "Axis"}
    recorder = f"Recorder({', '.join(arguments)})"
    if in_viewer:  # waiting would hold up the GUI thread, which the layer's frames come on
        run = [f"recorder = {recorder}.start()", "# recorder.stop() ends it."]
    else:
        run = [f"{indent}with {recorder} as recorder:", f"{indent}    recorder.wait()"]
    imports.append(f"from napari_chucky import {', '.join(sorted(names))}")
    return "\n".join([*imports, "", *lines, *start, *run, ""])


def as_command(sources: SourcePicker, output: str, job: Job, setup: Setup) -> str:
    if not isinstance(spec := sources.spec, str):
        what = "Micro-Manager core" if sources.choice.layer is None else "layer"
        raise ValueError(f"A command cannot reach a {what} of this viewer. Use Copy as Python.")
    words = ["napari-chucky", "record", spec, str(unused_path(output))]
    for name, value in _options(sources, job, setup).items():
        if name == "region":
            value = {axis: f"{start}:{stop}" for axis, (start, stop) in value.items()}
        words += [f"--{name.removesuffix('_ms').replace('_', '-')}", as_text(value)]
    pairs = list(zip(job.layout.axes, job.kept.axes, strict=True))
    if any(ours != own for ours, own in pairs):
        for ours, own in pairs:
            # As `--axes` would make it.
            like = replace(own, size=ours.size) if ours.name == own.name else Axis(ours.name)
            if (ours.scale, ours.unit) != (like.scale, like.unit):
                raise ValueError(
                    f"The command has no flag for the scale of {ours.name}. Use Copy as Python."
                )
        sized = (axis.name + (f"={axis.size}" if axis.size else "") for axis, _ in pairs)
        words += ["--axes", ",".join(sized)]
    words += as_flags(setup.settings)
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _options(sources: SourcePicker, job: Job, setup: Setup) -> dict[str, Any]:
    """Those that are set, by their names in Python."""
    paced = not sources.choice.hardware  # a camera keeps its own pace, and may refuse another
    options = {
        "fps": job.description.frame_rate if paced else None,
        "exposure_ms": sources.exposure_ms,
        "sequence": sources.sequence,
        "pretrigger": setup.value("pretrigger"),
        **setup.limits,
    }
    window = job.selection.window(job.description)
    options["region"] = {n: (window[n].start, window[n].stop) for n in job.selection.region or ()}
    return {name: value for name, value in options.items() if value}


def _keywords(values: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items()]


def _is_open(job: Job) -> bool:
    return not (job.frames or job.seconds or job.max_bytes or job.layout.frame_limit)


def _axis(axis: Axis) -> str:
    plain = Axis(axis.name)
    parts = [repr(axis.name), *([str(axis.size)] if axis.size else [])] + [
        f"{field.name}={getattr(axis, field.name)!r}"
        for field in fields(axis)
        if field.kw_only and getattr(axis, field.name) != getattr(plain, field.name)
    ]
    return f"Axis({', '.join(parts)})"
