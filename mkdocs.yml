site_name: batchload
strict: true
use_directory_urls: false
hooks: [scripts/docs_hooks.py] # adds the README, the changelog, the results and the API reference
watch: [batchload, README.md, CHANGELOG.md]

nav:
  - Start:
      - Overview: index.md
      - installing.md
      - migrating.md
      - gluoncv.md
      - differences.md
  - Guides:
      - speed.md
      - datasets.md
      - photos.md
      - transforms.md
      - boxes.md
      - batchify.md
      - workers.md
      - resume-and-distributed.md
      - profiling.md
      - image-record-iter.md
  - API:
      - Overview: api.md
  - Reference:
      - benchmarks.md
      - CHANGELOG.md
      - examples.md
  - For contributors:
      - contributing.md
      - architecture.md
      - your-code.md
      - benchmarks/README.md
not_in_nav: benchmarks/results/*

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs

markdown_extensions:
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            extensions: [scripts/docs_parameters.py]
            filters: ["!^_"]
            inherited_members: [__init__]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
