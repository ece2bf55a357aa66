site_name: JLSPCADL
site_dir: build/site
strict: true
theme:
  name: readthedocs
nav:
  - Getting started: index.md
  - User guide:
      - python.md
      - data.md
      - images.md
      - fonts.md
      - signals.md
      - tables.md
      - evaluation.md
      - prediction.md
      - scheduling.md
      - publishing.md
      - clusters.md
      - reliability.md
  - Reference:
      - api.md
      - commands.md
  - method.md
  - benchmarks.md
  - contributing.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/reference_hook.py
markdown_extensions:
  - fenced_code
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
