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
nav:
  - Using it: index.md
  - Words and formulas: concepts.md
  - Walk-throughs: [walkthrough.md, revenue.md]
  - Data: [data.md, times.md, columns.md]
  - Models: [choosing.md, models.md, tuning.md, runs.md, extending.md]
  - Answers: [tables.md, states.md, evaluation.md]
  - How the code fits together: architecture.md
  - Figures: [results.md, forecasting.md, speed.md]
  - Reference:
      - reference/index.md
      - reference/runs.md
      - reference/settings.md
      - reference/tables.md
      - reference/functional.md
      - reference/integrators.md
      - reference/extend.md
