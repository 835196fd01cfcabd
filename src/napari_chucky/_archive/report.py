"""What share of each file is found elsewhere."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from napari_chucky._archive.chunking import read_blocks
from napari_chucky._archive.matching import Matcher, scratch_database
from napari_chucky._archive.policy import (
    COARSE_BYTES,
    FINE_BYTES,
    SUB_MIN_FILE,
    Progress,
    Tally,
    Thresholds,
    unwatched,
)
from napari_chucky._archive.survey import File, Survey
from napari_chucky._archive.walking import existing


def dedup_report(
    paths: Sequence[str | os.PathLike[str]],
    references: Sequence[str | os.PathLike[str]] = (),
    *,
    thresholds: Thresholds | None = None,
    sub_min_file: int = SUB_MIN_FILE,
    pixels: bool = False,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """The report as JSON values. Files are classed if `thresholds` is given."""
    survey = Survey(list(map(existing, paths)), list(map(existing, references)))
    with scratch_database() as db:
        matcher = Matcher(db)
        files = _read(survey, matcher, sub_min_file, progress)
        row_of: dict[Path, int] = {}
        matcher.match(
            (f.number, row_of.setdefault(f.store or f.path, f.number), f.asked, f.reference)
            for f in files.values()
        )
        by_file = defaultdict(Tally, matcher.tallies(outside_row=False))
        by_row = defaultdict(Tally, matcher.tallies(outside_row=True))
        distinct_bytes = matcher.distinct_bytes()

    def described(tally: Tally) -> dict[str, Any]:
        return {"size": tally.size, "constant_bytes": tally.constant, "shares": tally.shares}

    def classed(tally: Tally) -> dict[str, Any]:
        return {**described(tally), "class": thresholds and thresholds.classify(tally)}

    names = [name for name in survey.names if name.file.number in files]
    stores: dict[Path, list[Tally]] = defaultdict(list)
    for name in names:
        if name.store:
            stores[name.store].append(by_row[name.file.number])
    report = {
        "files": [
            {
                "path": str(name.path),
                **classed(by_file[name.file.number]),
                "store": name.store and str(name.store),
                "same_file_as": None if name.path == name.file.path else str(name.file.path),
            }
            for name in names
        ],
        "stores": [
            {"path": str(store), "files": len(tallies), **classed(sum(tallies, Tally()))}
            for store, tallies in stores.items()
        ],
        "total": {
            "files": sum(file.asked for file in files.values()),
            **described(sum(by_row.values(), Tally())),
            "distinct_bytes": distinct_bytes,
        },
        "classify": thresholds and asdict(thresholds),
        "policy": {
            "coarse_bytes": COARSE_BYTES,
            "fine_bytes": FINE_BYTES,
            "sub_min_file": sub_min_file,
        },
        "pixels": None,
    }
    if pixels:
        from napari_chucky._archive.pixels import match_frames

        report["pixels"] = match_frames(list(files.values()), survey.skipped, progress)
    skipped = [{"path": str(path), "reason": reason} for path, reason in survey.skipped.items()]
    return {**report, "skipped": skipped, "complete": survey.complete}


def _read(
    survey: Survey, matcher: Matcher, sub_min_file: int, progress: Progress
) -> dict[int, File]:
    """Returns the files that could be read."""
    files = dict(enumerate(survey.files))
    done, total = 0, sum(file.size for file in survey.files)
    with read_blocks((file.path, file.size) for file in survey.files) as blocks:
        for block in blocks:
            if block.error:
                survey.skip(files.pop(block.file).path, block.error)
            else:
                matcher.add(block, split=files[block.file].size >= sub_min_file)
                progress(done := done + block.size, total)
    return files
