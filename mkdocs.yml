site_name: robas_ppl
theme: readthedocs
nav:
  - Quickstart: index.md
  - How to choose: choosing.md
  - How to:
      - Write a model: models.md
      - Decide in time: time.md
      - Order from the stock on hand: stock.md
      - Hierarchies and forecasts: forecasts.md
      - State a decision: decisions.md
      - Plan many orders: planning.md
      - Service levels and limits: service.md
      - Prices, spend and arms: interventions.md
      - Outliers: outliers.md
      - Decide with recourse: recourse.md
      - Many series, and nightly jobs: series.md
      - Compare methods: comparing.md
      - Train a robust learner: learning.md
      - Read a result: results.md
  - Methods: methods.md
  - API reference: api.md
  - Limits: limits.md
  - Benchmarks:
      - Decision quality: studies.md
      - Speed and scale: speed.md
  - Contributing: contributing.md
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
