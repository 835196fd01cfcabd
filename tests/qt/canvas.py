"""Compares a screenshot of napari's canvas with the pixel values that it should display."""

import numpy as np

COLOR_TOLERANCE = 2  # of 255, for the rounding in textures and colormaps
MIN_SAMPLE_COUNT = 4


def assert_canvas_shows(viewer, *planes, layers=None):
    """Assert that the canvas displays the additive blend of `planes`, one for each of `layers`.

    `layers` defaults to all layers. A plane covers the y and x extent of its layer, at any
    resolution, and is compared at the center of each of its pixels that is inside the canvas.
    """
    layers = list(viewer.layers) if layers is None else layers
    screenshot = viewer.screenshot(flash=False)[..., :3]
    colors = [_map_to_colors(layer, plane) for layer, plane in zip(layers, planes, strict=True)]
    expected = 255 * np.clip(sum(colors), 0, 1)
    rows, columns = (
        _locate_pixel_centers(viewer, layers[0], axis, pixel_count, screenshot.shape[axis])
        for axis, pixel_count in enumerate(expected.shape[:2])
    )
    row_mask = (rows >= 0) & (rows < screenshot.shape[0])
    column_mask = (columns >= 0) & (columns < screenshot.shape[1])
    sample_count = row_mask.sum() * column_mask.sum()
    assert sample_count >= MIN_SAMPLE_COUNT, f"Only {sample_count} pixels are inside the canvas."
    np.testing.assert_allclose(
        screenshot[np.ix_(rows[row_mask], columns[column_mask])],
        expected[np.ix_(row_mask, column_mask)],
        atol=COLOR_TOLERANCE,
    )


def _map_to_colors(layer, plane):
    low, high = layer.contrast_limits
    intensity = np.clip((plane.astype(float) - low) / (high - low), 0, 1)
    if layer.rgb:
        return intensity
    # Every colormap under test is a linear ramp from black to its last color.
    return intensity[..., None] * np.asarray(layer.colormap.colors)[-1, :3]


def _locate_pixel_centers(viewer, layer, axis, pixel_count, screenshot_size):
    """Return the screenshot indices of `pixel_count` pixels along `axis`: 0 is y, and 1 is x."""
    camera, layer_axis = viewer.scene.camera, axis - 2
    layer_size = layer.level_shapes[0][layer_axis]
    data_coordinates = (np.arange(pixel_count) + 0.5) * layer_size / pixel_count - 0.5
    world_coordinates = layer.translate[layer_axis] + data_coordinates * layer.scale[layer_axis]
    zoom = camera.zoom * screenshot_size / viewer.canvas.size[axis]
    offsets = (world_coordinates - camera.center[layer_axis]) * zoom
    return np.floor(offsets + screenshot_size / 2).astype(int)
