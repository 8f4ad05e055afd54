# The hooks run the tools of the development environment, so their versions match those of CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^rosa_sklearn/.*\.pyi?$
        pass_filenames: false
      - id: biome
        name: biome
        entry: npm run --silent lint
        language: system
        files: ^rosa_sklearn/web/page/.*\.(js|css)$
        pass_filenames: false
