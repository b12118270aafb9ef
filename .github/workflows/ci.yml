name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    steps:
      - run: apt-get update && apt-get install -y bzip2 git make python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run
      - run: make test-tsan test-slow

  wheels:
    if: github.event_name == 'push'
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # It builds for the runner's own processor. pyproject.toml has its settings.
      - run: pipx run 'cibuildwheel==4.*' --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ runner.arch }}
          path: dist/*.whl

  gpu:
    # A self-hosted runner never runs code from a fork. docs/testing.md lists what it needs.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    needs: cpu
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v4
      - run: scripts/gpu-check --seconds 1320 --out gpu-check.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-check
          path: gpu-check.json
