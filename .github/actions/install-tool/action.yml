name: Install the tool
description: Puts the kbuild that this run has built on the PATH.

inputs:
  python:
    description: A Python 3.12.
    default: python3.12
  extras:
    description: Such as [build].
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
      with:
        name: tool-cp312-cp312
        path: build/tool
    - shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv build/tool/venv
        wheel=$(echo build/tool/*.whl)
        build/tool/venv/bin/pip install --quiet "$wheel$EXTRAS"
        echo "$PWD/build/tool/venv/bin" >>"$GITHUB_PATH"
