site_name: tpp_jax
site_description: Personalised neural point processes in JAX
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # it would load from another site
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 90
            docstring_section_style: list
            docstring_options: {returns_named_value: false, returns_multiple_items: false}
exclude_docs: generate.py
nav:
  - index.md
  - Tutorials: [tutorials/first-forecast.md, tutorials/revenue.md, tutorials/research.md]
  - How-to guides:
      - how-to/read-a-log.md
      - how-to/train.md
      - how-to/ask.md
      - how-to/nightly-job.md
      - how-to/evaluate.md
      - how-to/hardware.md
      - how-to/extend.md
  - Explanation:
      - explanation/concepts.md
      - explanation/default-model.md
      - explanation/other-models.md
      - explanation/forecasts.md
      - explanation/accuracy.md
      - explanation/speed.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/input.md
      - reference/tables.md
      - reference/metrics.md
      - reference/files.md
      - Python:
          - reference/api/index.md
          - reference/api/runs.md
          - reference/api/config.md
          - reference/api/tables.md
          - reference/api/functional.md
          - reference/api/integrators.md
          - reference/api/extend.md
