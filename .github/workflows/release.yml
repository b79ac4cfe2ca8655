# A tag such as v0.1.0 drafts a release with a wheel and a bare binary for each platform.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET_NAME: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.95"
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out wheels
      - name: Take the binary out of the wheel
        run: |
          mkdir assets
          cp wheels/*.whl assets
          unzip -j wheels/*.whl '*.data/scripts/proa' -d .
          tar -czf "assets/proa-$TARGET_NAME.tar.gz" proa LICENSE
      - name: Hold the version to the tag
        if: github.ref_type == 'tag'
        run: test "$(./proa --version)" = "proa ${GITHUB_REF_NAME#v}"
      - name: Run the quickstart
        if: runner.os == 'Linux'
        run: |
          # Steps' mounts need user namespaces, which Ubuntu restricts.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          scripts/test-install wheel wheels/*.whl
      - name: Run a search
        if: runner.os == 'macOS'
        run: |
          ./proa tune --minimize loss -p x=1..3 -- echo 'loss={x}'
          ./proa stop
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: assets

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {path: assets, merge-multiple: true}
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes assets/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
