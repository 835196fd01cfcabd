"""Where the bytes go. `base.py` is the contract."""
