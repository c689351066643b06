name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # The five environments take about 20 GB with PyPI's CUDA builds, and a runner promises 14.
      - name: Free disk space
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /usr/share/swift
          df -h "$HOME"
      # uv downloads the other old Pythons, but has no 3.7.
      - name: Get Python 3.7 for torch 1.0
        run: |
          "$CONDA/bin/conda" create -qy -p "$RUNNER_TEMP/python3.7" --override-channels -c conda-forge python=3.7
      - name: Lint and test
        run: PATH="$PATH:$RUNNER_TEMP/python3.7/bin" .ci/run

  # A shim with an open range applies to a torch that it has never seen. CONTRIBUTING.md says what to do if this fails.
  newest-torch:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --no-cache-dir ".[onnx]" numpy onnxscript
      - run: torchshims doctor
