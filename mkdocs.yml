site_name: robas_ppl
theme: readthedocs
nav:
  - Tutorial: index.md
  - Guide:
      - How it works: choosing.md
      - Models: models.md
      - Nightly decisions: time.md
      - Stock: stock.md
      - Costs and limits: decisions.md
      - Prices, budgets and tests: interventions.md
      - Backtests and comparisons: comparing.md
      - Explain, plot and save: results.md
  - Reference:
      - API: api.md
      - Details: reference.md
      - Known limits: limits.md
      - Methods: methods.md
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
