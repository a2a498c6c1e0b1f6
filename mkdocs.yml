site_name: taskpick
theme:
  name: readthedocs
  # Otherwise each page would load a highlighter from another host.
  highlightjs: false
use_directory_urls: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - guides/chart-review.md
      - guides/similarity.md
      - guides/tagger.md
      - guides/sources.md
      - guides/follow-up.md
      - guides/hand-over.md
      - guides/cluster.md
      - guides/papers.md
      - guides/troubleshooting.md
  - Reference:
      - commands.md
      - spec.md
      - data.md
      - formats.md
      - catalog.md
      - encoders.md
      - search.md
      - results.md
      - models.md
      - privacy.md
      - papers.md
      - python.md
      - glossary.md
  - Evidence and code:
      - benchmarks.md
      - architecture.md
