name: CI
on:
  push:
    branches: [main]
  pull_request:
  # The release runs these jobs too.
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        kubernetes: ["1.30", "1.34"]
    env:
      KUBERNETES: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: .ci/run
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: helm/kind-action@v1
        with: {install_only: true}
      - run: make e2e-kind
