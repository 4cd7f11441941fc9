name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - name: Install micromamba, with the runner's conda
        run: |
          "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/micromamba" \
            --override-channels --channel conda-forge micromamba
          echo "$RUNNER_TEMP/micromamba/bin" >>"$GITHUB_PATH"
      # Entries are checked when they are read, so any earlier cache is a safe start.
      - uses: actions/cache@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: |
            ~/.cache/kbuild
            ~/.cache/kbuild-test-downloads
          key: kbuild-${{ hashFiles('csrc/**', 'manifests/**', 'pyproject.toml') }}
          restore-keys: kbuild-
      - run: .ci/run
