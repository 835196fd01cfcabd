"""Find duplicate data, and store it once. `docs/archiving.md` gives the store's format."""
