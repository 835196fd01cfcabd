site_name: napari-chucky
site_description: Record a camera or a live napari layer to compressed, sharded, multiscale OME-Zarr.
use_directory_urls: false # so that site/index.html also opens from the disk

nav:
  - Home: index.md
  - Recording:
      - dock.md
      - cameras.md
      - recording.md
      - writer.md
      - s3.md
      - durability.md
  - Tuning:
      - choosing-chunks.md
      - settings.md
      - gpu.md
      - performance.md
  - After recording:
      - converting.md
      - publishing.md
      - archiving.md
  - Reference:
      - command-line.md
      - api.md
      - examples.md
      - format.md
      - architecture.md
      - changelog.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [manual.css]
hooks: [scripts/manual.py]
watch: [README.md, CHANGELOG.md, examples, src]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_attribute_values: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
