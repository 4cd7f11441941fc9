# shellcheck shell=bash
# Sourced by the scripts: goes to the checkout's top, and gives them their Python environments.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

require_prerequisites() {
  "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    { echo "kbuild needs Python 3.11 or later; set PYTHON to one" >&2; exit 2; }
  local compiler=${CXX:-g++}  # a launcher may stand before it
  command -v "$compiler" "${compiler##* }" >/dev/null ||
    { echo "kbuild needs a C++ compiler; install g++, or set CXX" >&2; exit 2; }
}

fresh_environment() {
  require_prerequisites
  "${PYTHON:-python3}" -m venv --clear "$1"
}

# .venv: an editable kbuild with its compiler and the development tools. It is installed again
# whenever something that goes into it has changed, such as its map of the packages' folders.
development_environment() {
  local inputs
  inputs=$(printf '%s\n' "$PWD"/python/kbuild/{,*/,*/*/}__init__.py |
    cat - pyproject.toml CMakeLists.txt csrc/{calls,loader,llm/operations}/* \
      csrc/gpu/{CMakeLists.txt,*/*} \
      csrc/{engine,llm/include}/kbuild/* csrc/llm/units/common/marlin_shape.h | sha256sum)
  [[ -x .venv/bin/python ]] || fresh_environment .venv
  if [[ $inputs != "$(cat .venv/inputs 2>/dev/null)" ]]; then
    echo "== installing kbuild and its development tools into .venv"
    .venv/bin/python -m pip install --quiet 'pip>=25.1'
    .venv/bin/python -m pip install --quiet --group dev --editable '.[build]'
    echo "$inputs" >.venv/inputs
  fi
  export PATH="$PWD/.venv/bin:$PATH:$PWD/.venv/programs/bin"
}

# Programs that a few tests need and the package index lacks. Without them those tests are
# skipped, except in CI, where they fail.
test_programs() {
  command -v redis-server >/dev/null && command -v actionlint >/dev/null && return
  command -v micromamba >/dev/null || return 0
  echo "== installing Redis and actionlint from conda-forge"
  micromamba create --quiet --yes --prefix "$PWD/.venv/programs" --channel conda-forge \
    redis-server actionlint
}

# A key for the bundles that tests and benchmarks build: build/key.pem and build/key.pub.pem.
scratch_key() {
  [[ -f build/key.pem ]] || kbuild keygen --out build/key.pem >/dev/null
}
