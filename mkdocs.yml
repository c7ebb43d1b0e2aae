site_name: unsaddle
nav:
  - index.md
  - scipy.md
  - certificate.md
  - objectives.md
  - methods.md
  - fitting.md
  - structures.md
  - training.md
  - models.md
  - multistart.md
  - command-line.md
  - pictures.md
  - landscape.md
  - problems.md
  - theory.md
  - benchmarks.md
  - interfaces.md
  - reference.md
  - architecture.md
theme: readthedocs
markdown_extensions:
  - pymdownx.superfences
  - toc
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            show_root_heading: true
            show_source: false
            heading_level: 3
