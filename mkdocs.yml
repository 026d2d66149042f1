site_name: mprules_jax
site_description: Differentiable message-passing rules in JAX
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            separate_signature: true
            merge_init_into_class: true
            line_length: 100
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
nav:
  - index.md
  - distributions.md
  - Nodes:
      - nodes/gcv.md
      - nodes/discrete-transition.md
      - nodes/softdot.md
      - nodes/flow.md
      - nodes/normal.md
  - models.md
  - writing-a-node.md
  - jax.md
  - from-reactivemp.md
  - from-python.md
  - performance.md
  - architecture.md
  - api.md
