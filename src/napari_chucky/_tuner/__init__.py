"""Times settings on the user's own frames and disk. `tuning.py` ties the other files together."""
