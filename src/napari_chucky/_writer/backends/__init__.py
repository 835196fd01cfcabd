"""The back ends turn batches of pixels into encoded pieces. `base.py` is their contract."""
