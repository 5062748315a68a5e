# Zensical reads this file. `make docs` gathers the README, BUILD.md, the changelog and docs/ in build/manual,
# so that their links work as they do in the repository.
site_name: glot_jax
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true

theme:
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [docs/site.css]

validation:
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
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
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start here: README.md
  - BUILD.md
  - Guides:
      - docs/guide-classifier.md
      - docs/guide-labelling.md
      - docs/guide-second-month.md
      - docs/guide-spans.md
      - docs/guide-papers.md
  - Training:
      - docs/input.md
      - docs/backbones.md
      - docs/heads.md
      - docs/few-labels.md
      - docs/jobs.md
      - docs/spans.md
      - docs/adapting.md
      - docs/checkpoints.md
      - docs/advice.md
  - Evaluating:
      - docs/estimates.md
      - docs/comparing.md
      - docs/evaluating.md
      - docs/auditing.md
      - docs/drift.md
  - Deploying:
      - docs/exporting.md
      - docs/serving.md
  - Reference:
      - docs/command-line.md
      - docs/api.md
      - docs/devices.md
      - docs/formats.md
      - CHANGELOG.md
  - Research:
      - docs/methods.md
      - docs/findings.md
      - docs/language-models.md
      - docs/monitors.md
      - docs/own-parts.md
      - docs/jax.md
      - docs/results.md
      - Results for GLOT: docs/results/glot.md
      - Results for ILSE: docs/results/ilse.md
      - Results for ARACH: docs/results/arach.md
      - Results for our heads: docs/results/heads.md
      - docs/performance.md
  - Contributing:
      - docs/architecture.md
      - docs/contributing.md
