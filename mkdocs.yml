site_name: allin_fast
site_dir: build/site
strict: true
use_directory_urls: false  # so that it can be read from the disk
theme:
  name: readthedocs
  highlightjs: false
  search_index_only: true  # docs/search.js does the searching
extra_css: [style.css]
extra_javascript: [search.js]
exclude_docs: "*.py"
not_in_nav: /results/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:  # one line may describe several arguments
              warn_unknown_params: false
              warn_missing_types: false
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - install.md
  - Tutorials:
      - tutorials/transfer.md
      - tutorials/forecast.md
      - tutorials/serve.md
      - tutorials/train.md
      - tutorials/layer.md
  - Guides:
      - tables.md
      - python.md
      - edges.md
      - time.md
      - databases.md
      - serving.md
      - explain.md
      - transfer.md
      - pretraining.md
      - training.md
      - layer.md
      - scale.md
  - Reference:
      - reference.md
      - flags.md
      - formats.md
      - limits.md
  - Background:
      - method.md
      - benchmarks.md
      - kernels.md
