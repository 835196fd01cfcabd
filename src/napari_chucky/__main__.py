"""`python -m napari_chucky` is the `napari-chucky` command."""

from napari_chucky._cli import main

if __name__ == "__main__":
    main()
