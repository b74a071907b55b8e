name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # Set this variable of the repository to an index of torch's CPU builds: the default build brings CUDA.
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests run the first release's code
      - uses: actions/setup-python@v5
        with:
          # The last is the default.
          python-version: |
            3.13
            3.12
            3.11
          cache: pip
          cache-dependency-path: requirements/*.txt
      - name: Let the tests make namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
