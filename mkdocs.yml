site_name: xgcca
strict: true
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mathematics.py]
watch: [xgcca]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - choosing.md
  - examples.md
  - Models: [rgcca.md, mgcca.md, gcca.md, ngcano.md]
  - Your data: [input.md, missing.md, designs.md, large.md, backends.md]
  - After the fit: [inference.md, tuning.md, prediction.md, tables.md, plots.md, saving.md]
  - Background: [from-others.md, from-r.md, performance.md, architecture.md]
  - API reference: [api/models.md, api/inference.md, api/tables.md, api/plot.md, api/data.md]

theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]

markdown_extensions:
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
