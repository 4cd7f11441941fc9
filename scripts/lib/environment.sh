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
  export PATH="$PWD/.venv/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$PWD/.venv/programs/bin"
}

# Programs that a few tests need and the package index lacks. Without them those tests are
# skipped, except in CI, where they fail.
test_programs() {
  local programs=$PWD/.venv/programs wanted=(redis-server actionlint 'cosign>=3.0.4')
  installed cargo || wanted+=(rust)
  if ! installed redis-server actionlint cosign cargo && installed micromamba; then
    echo "== installing programs for the tests from conda-forge"
    micromamba create --quiet --yes --prefix "$programs" --channel conda-forge "${wanted[@]}"
  fi
  if ! installed softhsm2-util && installed apt-get; then
    echo "== unpacking SoftHSM"
    unpack_softhsm "$programs"
  fi
}

installed() { hash "$@" 2>/dev/null; }

# conda-forge has no SoftHSM. This unpacks Debian's or Ubuntu's, which needs no root.
unpack_softhsm() (
  local apt=(apt-get -qq -o "Dir::State::Lists=$1/apt" -o "Dir::Cache=$1/apt")
  mkdir -p "$1/apt/partial" "$1/bin" && cd "$1/apt"
  "${apt[@]}" update || true # a source that is down need not be SoftHSM's
  "${apt[@]}" download softhsm2 libsofthsm2
  for package in *.deb; do dpkg-deb --extract "$package" "$1/softhsm"; done
  ln -sf ../softhsm/usr/bin/softhsm2-util "$1/bin"
  rm -r "$1/apt"
)

# A key for the bundles that tests and benchmarks build: build/key.pem and build/key.pub.pem.
scratch_key() {
  [[ -f build/key.pem ]] || kbuild keygen --out build/key.pem >/dev/null
}
