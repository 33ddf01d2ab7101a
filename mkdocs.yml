site_name: widemargin
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Getting started: index.md
  - Installing: installing.md
  - Choosing and tuning a model: choosing.md
  - Loops of fits: loops.md
  - Why, and how sure: explaining.md
  - Worked examples: examples.md
  - Migrating: migrating.md
  - Deploying: deploying.md
  - Theory: theory.md
  - The algorithm: algorithm.md
  - The command line: command-line.md
  - File formats: formats.md
  - Scaling: scaling.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
  - API: api.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
