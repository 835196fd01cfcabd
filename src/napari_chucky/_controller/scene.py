"""All that the dock shows in the viewer: live view, preview, a sample frame, and lines on top."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._controller import grid, stage
from napari_chucky._controller.bench import Bench
from napari_chucky._controller.deck import Deck
from napari_chucky._controller.live import Live
from napari_chucky._controller.looks import Look
from napari_chucky._controller.marks import DROPPED_COLOR
from napari_chucky._controller.pacer import Pacer
from napari_chucky._controller.preview import Preview
from napari_chucky._controller.region import corner_of
from napari_chucky._controller.rehearsal import LEAST_LEVELS
from napari_chucky._recorder.job import Job
from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sizes import format_shape

if TYPE_CHECKING:
    from napari.components import ViewerModel

logger = logging.getLogger("napari_chucky")

# The longest waits for a new picture, however busy the writer is.
LIVE_SECONDS, PREVIEW_SECONDS, PREVIEW_BESIDE_LIVE_SECONDS = 2.0, 4.0, 12.0
_CAPTION_STYLE = {"position": "top_center", "color": DROPPED_COLOR, "visible": True}


class Scene:
    def __init__(
        self, viewer: ViewerModel, live: Live, bench: Bench, deck: Deck, wake: Callable[[], None]
    ) -> None:
        self._viewer, self._live, self._bench, self._deck = viewer, live, bench, deck
        self._wake = wake
        self._preview: Preview | None = None
        self._previewed: object = None
        self._path: Place | None = None
        self._live_pacer, self._preview_pacer = Pacer(), Pacer()
        self._sample_shown: tuple[object, ...] = ()
        self._sample_on_show = False
        self._pinned: int | None = None
        self._caption = ""
        self._overlay_style: dict[str, object] = {}
        self.grid = grid.Grid(viewer, grid.NAME)
        self.outline = grid.Grid(viewer, grid.REGION_NAME)

    @property
    def busy(self) -> bool:
        return self._preview is not None and self._preview.busy

    @property
    def problem(self) -> str:
        return self._preview.problem if self._preview else ""

    @property
    def pinned(self) -> int | None:
        """The level on show whatever the zoom. napari's own layer controls can set it too."""
        layers = stage.previews(self._viewer)
        return layers[0].locked_data_level if layers else self._pinned

    def pin(self, level: int | None) -> None:
        self._pinned = level
        stage.pin_level(stage.previews(self._viewer), level)

    @property
    def compared_level(self) -> int:
        return self.pinned or LEAST_LEVELS - 1

    def reducer_crops(self) -> dict[str, NDArray[np.uint8]]:
        """The same spot of the sample under each reducer."""
        pyramids = self._bench.pyramids.result or {}
        if "mean" not in pyramids:
            return {}
        spot, last = pyramids["mean"].brightest(), len(pyramids["mean"].levels) - 1
        level = min(self.compared_level, last)
        return {name: pyramid.crop(level, spot) for name, pyramid in pyramids.items()}

    def prepare(self, layout: Layout) -> None:
        """Put up the preview's layers. If that fails, the next `poll` tries once more."""
        pinned = self.pinned
        self._let_go()
        try:
            self._preview = Preview(self._viewer, layout, self._live.shown_on, self._wake)
            self.pin(pinned)
        except Exception:  # in napari, or in anything that listens to it
            logger.exception("The preview could not be prepared. Recording all the same.")

    def poll(self, job: Job | None, share: float) -> None:
        """`share` is how much of its time the GUI thread may work."""
        recording = self._deck.take is not None or self._deck.armed
        if self._live.poll(recording, self._live_pacer.due(share, LIVE_SECONDS)):
            self._live_pacer.spend()
        self._poll_preview(share)
        live, watching = self._live.shown_on, self._bench.watching
        layers, in_use = stage.previews(self._viewer), recording or self.busy
        self._sample_on_show &= not in_use and bool(layers)
        needed = "pyramid" in watching or live is None or self._sample_on_show
        if job is not None and needed and not in_use and self._show_sample(job, live):
            self._let_go()
        self._draw_lines(job, live)
        self._show_caption(self._preview.caption if self._preview else "")
        stage.share_units(self._viewer)

    def close(self) -> None:
        self._let_go()
        self._draw_lines(None, None)
        self._show_caption("")

    def _let_go(self) -> None:
        if self._preview is not None:
            self._preview.close()
        self._preview = self._path = None

    def _poll_preview(self, share: float) -> None:
        deck, take = self._deck, self._deck.last_take
        if take is not None and take.recorder is not None and self._previewed != take.ended:
            self._previewed, preview = take.ended, self._preview
            # Someone else may have started it, or the source may have changed since the click.
            if self._path or preview is None or preview.layout != take.job.layout:
                self.prepare(take.job.layout)
            self._path = take.recorder.path
        if self._preview is None:
            return
        if deck.take is None and deck.finished is None:
            self._preview.retire()
            self._let_go()
        elif self._path is not None:
            alone = self._live.layer is None
            longest = PREVIEW_SECONDS if alone else PREVIEW_BESIDE_LIVE_SECONDS
            due = self._preview_pacer.due(share, longest)
            if self._preview.poll(self._path, deck.stats, deck.take is not None, due):
                self._preview_pacer.spend()

    def _draw_lines(self, job: Job | None, live: Any) -> None:
        over = next(iter(stage.previews(self._viewer)), None) if live is None else live
        corner = corner_of(job) if job and live is not None else (0, 0)
        tuned = job if "chunks" in self._bench.watching else None
        self.grid.show(grid.chunks_and_shards(tuned.layout) if tuned else [], over, corner)
        cropped = job if job and job.selection.region else None
        self.outline.show(grid.outline(cropped.layout) if cropped else [], live, corner)

    def _show_caption(self, text: str) -> None:
        """In napari's text overlay, unless the user has something there."""
        overlay = self._viewer.canvas.overlays.text
        if text != self._caption and overlay.text == self._caption:
            if not self._caption:
                self._overlay_style = {name: getattr(overlay, name) for name in _CAPTION_STYLE}
            overlay.text = self._caption = text
            for name, value in (_CAPTION_STYLE if text else self._overlay_style).items():
                setattr(overlay, name, value)

    def _show_sample(self, job: Job, live: Any) -> bool:
        layout, sample = job.layout, self._bench.cropped
        reducer, count = layout.settings.reducer, len(layout.levels)
        pyramid = (self._bench.pyramids.result or {}).get(reducer)
        if pyramid is None:
            return False
        axes = [layout.axes[n] for n in image_axes(layout.axes)]
        levels = pyramid.levels[:count]
        # A recording's preview gives way only to a new frame or another reducer.
        wanted, compared = (sample, reducer, len(levels), axes), 4 if self._sample_on_show else 2
        if wanted[:compared] == self._sample_shown[:compared]:
            return False
        same_frame = self._sample_shown[:1] == (sample,)
        self._sample_shown, pinned = wanted, self.pinned
        self._sample_on_show = True
        look = Look(levels, axes, f"Sample: {job.description.name}")
        (layer,) = stage.take_layers(self._viewer, [look], live)
        stage.set_contrast(layer, pyramid.contrast or (0, 1))
        self.pin(pinned)
        layer.visible = True
        if not same_frame:
            self._viewer.fit_to_view()
        return True


def level_names(layout: Layout | None) -> list[str]:
    """Such as `1: 512×512`."""
    if layout is None:
        return []
    image = image_axes(layout.stored_axes)
    shapes = (format_shape(level.shape[n] for n in image) for level in layout.levels)
    return [f"{number}: {shape}" for number, shape in enumerate(shapes)]
