# Each job is one step of scripts/release. docs/ci.md says what the repository must provide.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tool:
    runs-on: ubuntu-24.04
    container: quay.io/pypa/manylinux_2_28_x86_64
    strategy:
      matrix:
        python: [cp311-cp311, cp312-cp312, cp313-cp313, cp314-cp314]
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: scripts/release tool /opt/python/${{ matrix.python }}/bin/python
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: tool-${{ matrix.python }}
          path: build/release/wheels

  plan:
    needs: tool
    runs-on: ubuntu-24.04
    outputs:
      units: ${{ steps.plan.outputs.units }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-tool
      - id: plan
        run: |
          units=$(scripts/release matrix)
          echo "units=$units" >>"$GITHUB_OUTPUT"

  # Builds a unit, runs it on the virtual GPU, and records that for `sign` to cover.
  unit:
    needs: plan
    runs-on: ubuntu-24.04
    container: quay.io/pypa/manylinux_2_28_x86_64
    strategy:
      matrix:
        unit: ${{ fromJSON(needs.plan.outputs.units) }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-tool
        with:
          python: /opt/python/cp312-cp312/bin/python
          extras: "[build]"
      - run: pip install --quiet pytest # the check uses the tests' problems
      - run: scripts/release unit "$UNIT"
        env:
          UNIT: ${{ matrix.unit }}
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: unit-${{ matrix.unit }}
          path: build/release/parts

  merge:
    needs: unit
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-tool
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          pattern: unit-*
          merge-multiple: true
          path: build/release/parts
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          pattern: tool-*
          merge-multiple: true
          path: build/release/wheels
      - run: scripts/release merge
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: unsigned
          path: |
            build/release/bundle
            build/release/wheels

  # The only job with the key, which one of its steps sees. It compiles nothing and loads no unit.
  sign:
    needs: merge
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-tool
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: unsigned
          path: build/release
      - run: scripts/release sign
        env:
          KBUILD_SIGNING_KEY: ${{ secrets.KBUILD_SIGNING_KEY }}
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: signed
          path: build/release

  verify:
    needs: sign
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-tool
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: signed
          path: build/release
      - run: |
          printenv PUBLIC_KEY >"$KBUILD_TRUST"
          scripts/release verify
          scripts/release collect
        env:
          PUBLIC_KEY: ${{ vars.KBUILD_PUBLIC_KEY }}
          KBUILD_TRUST: ${{ runner.temp }}/release.pub.pem
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: verified
          path: build/release/upload

  upload:
    if: github.ref_type == 'tag'
    needs: verify
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: verified
          path: upload
      - run: gh release create "$GITHUB_REF_NAME" upload/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
