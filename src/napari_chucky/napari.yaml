name: napari-chucky
display_name: Chucky
visibility: public
categories: ["Acquisition", "IO"]
contributions:
  commands:
    - id: napari-chucky.dock
      title: Record to OME-Zarr
      python_name: napari_chucky._qt.dock:RecorderDock
    - id: napari-chucky.convert
      title: Convert
      python_name: napari_chucky._qt.convert:ConvertWidget
    - id: napari-chucky.read
      title: Open a recording
      python_name: napari_chucky._controller.reader:get_reader
    - id: napari-chucky.cells
      title: Demo cells
      python_name: napari_chucky._controller.sample_data:cells
  readers:
    - command: napari-chucky.read
      filename_patterns: ["*.zarr"]
      accepts_directories: true
  sample_data:
    - command: napari-chucky.cells
      key: cells
      display_name: Demo cells
  widgets:
    - command: napari-chucky.dock
      display_name: Record to OME-Zarr
    - command: napari-chucky.convert
      display_name: Convert
  menus:
    napari/file/acquire:
      - command: napari-chucky.dock
