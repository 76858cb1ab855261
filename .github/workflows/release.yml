# Builds, tests and publishes the wheels when a tag such as v0.2.0 is pushed. The package index must
# trust this workflow, in an environment called `release`. It has not run on a public host.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Hold the tag to the version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: .ci/run

  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/wheels dist
      - run: PATH=$PWD/target/cross-tools/bin:$PATH maturin sdist --out dist
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: dist }

  try:
    needs: build
    strategy:
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-14]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist }
      - run: pip install numpy scipy pytest && pip install --no-index --only-binary spmill --find-links dist spmill
      - name: Test the wheel, away from the source of the package
        run: cp -r python/tests "$RUNNER_TEMP" && cd "$RUNNER_TEMP" && pytest tests/test_matrices.py tests/test_solving.py

  publish:
    needs: [check, try]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist }
      - uses: pypa/gh-action-pypi-publish@release/v1
