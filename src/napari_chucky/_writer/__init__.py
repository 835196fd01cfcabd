"""Frames in, a sharded multiscale Zarr store out. `docs/architecture.md` has the map."""
