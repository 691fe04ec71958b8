# shellcheck shell=bash
# What the scripts share: the packages that each needs, and the means to get them.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the packages that packages.txt lists for a use.
packages_for() {
  awk -v use="$1" '$1 == use { $1 = ""; print }' "$root/scripts/packages.txt"
}

# apt_get ARGS: runs it quietly, as root.
apt_get() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo; install it, or run this as root"
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" -qq -y --no-install-recommends "$@" >&2
}

# apt_install PACKAGE...
apt_install() {
  echo "Installing $*" >&2
  apt_get update
  apt_get install "$@"
}

# Installs the missing Debian packages of a use.
install_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed; see scripts/packages.txt." >&2
    return
  fi
  for package in $(packages_for "$1"); do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

is_debian_12() {
  grep -qsx VERSION_CODENAME=bookworm /etc/os-release
}

# unpack_packages USE SUITE [APT OPTION...]: unpacks the packages of a use in .cache/USE, from a suite
# of this machine's Debian mirror. It installs nothing, and adds no source to the system's apt.
unpack_packages() {
  local prefix=$root/.cache/$1 packages file apt
  read -ra packages <<<"$(packages_for "$1" | tr '\n' ' ')"
  [[ $(cat "$prefix/unpacked" 2>/dev/null) != "$2 ${packages[*]}" ]] || return 0
  echo "Unpacking ${packages[*]} of $2 in $prefix" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix"/apt/{lists/partial,sources.list.d}
  echo "deb $(debian_mirror) $2 main" >"$prefix/apt/sources.list"
  apt=(apt-get -qq -o Dir::Etc::SourceList="$prefix/apt/sources.list" -o Dir::Cache="$prefix/apt"
    -o Dir::Etc::SourceParts="$prefix/apt/sources.list.d" -o Dir::State::Lists="$prefix/apt/lists"
    -o Dir::State::Status=/dev/null -o APT::Sandbox::User="$(id -un)" "${@:3}")
  (cd "$prefix" && "${apt[@]}" update --error-on=any && "${apt[@]}" download "${packages[@]}") >&2 ||
    fail "apt could not get ${packages[*]} of $2"
  for file in "$prefix"/*.deb; do dpkg-deb --extract "$file" "$prefix" || fail "cannot unpack $file"; done
  rm -r "$prefix"/*.deb "$prefix/apt"
  echo "$2 ${packages[*]}" >"$prefix/unpacked"
}

# Prints the mirror from which this machine gets Debian, among any other sources that it has.
debian_mirror() {
  # shellcheck disable=SC2016
  local list=(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian')
  [[ -n $("${list[@]}") ]] || apt_get update
  "${list[@]}" | sed -n 1p
}

# Debian 12's shader compiler and Vulkan headers are older than cooperative matrices, so there Debian
# 13's go in .cache/vulkan-sdk, where cmake/vulkan.cmake looks.
install_vulkan_sdk() {
  is_debian_12 || return 0
  unpack_packages vulkan-sdk trixie
  install -D -C "$root/scripts/unpacked-glslc" "$root/.cache/vulkan-sdk/bin/glslc"
}

# install_tools USE [FOLDER]: puts the conda-forge programs of a use on PATH, from .cache/FOLDER. Uses
# that each bring a Python must share a folder. Fails if that takes micromamba and there is none.
install_tools() {
  local prefix=$root/.cache/${2-$1} tools verb=create
  read -ra tools <<<"$(packages_for "$1" | tr '\n' ' ')"
  if [[ $(cat "$prefix/installed-$1" 2>/dev/null) != "${tools[*]}" ]]; then
    command -v micromamba >/dev/null || return 1
    echo "Installing ${tools[*]} in $prefix" >&2
    [[ ! -d $prefix/conda-meta ]] || verb=install
    micromamba "$verb" -q -y -p "$prefix" -c conda-forge "${tools[@]}" >&2 ||
      fail "micromamba could not install ${tools[*]}"
    echo "${tools[*]}" >"$prefix/installed-$1"
  fi
  PATH=$prefix/bin:$PATH
}

# install_python_packages USE: puts the PyPI packages of a use in .cache/USE, for the system's Python.
install_python_packages() {
  local prefix=$root/.cache/$1 packages wanted
  read -ra packages <<<"$(packages_for "$1" | tr '\n' ' ')"
  install_packages pip
  wanted="${packages[*]} for $(/usr/bin/python3 --version)"
  [[ $(cat "$prefix/installed" 2>/dev/null) != "$wanted" ]] || return 0
  echo "Installing ${packages[*]} in $prefix" >&2
  rm -rf "$prefix"
  /usr/bin/python3 -m pip install --quiet --root-user-action=ignore --target "$prefix" "${packages[@]}" >&2
  echo "$wanted" >"$prefix/installed"
}

# install_gguf_package: lets the Python of `install_tools gguf test-tools` import PyPI's gguf.
install_gguf_package() {
  local python=$root/.cache/test-tools/bin/python3
  [[ -x $python ]] || return 0
  install_python_packages gguf-package
  echo "import sys; sys.path.insert(0, sys.prefix + '/../gguf-package')" \
    >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/gguf.pth"
}

# configure ON|OFF [CMAKE ARG...]: makes build/ a Ninja build, with or without the tests.
configure() {
  if [[ -f $root/build/build.ninja ]] && grep -qx "REPRISE_TESTS:BOOL=$1" "$root/build/CMakeCache.txt"; then
    return
  fi
  cmake -S "$root" -B "$root/build" -G Ninja -DREPRISE_TESTS="$1" "${@:2}" --log-level=WARNING >/dev/null
}

# build_sanitized address|thread|fuzz TARGET...: builds in build-address/, build-thread/ or build-fuzz/.
# `address` keeps the usual compiler, so that it finds build/'s kernels and tests in the compiler's
# cache. The other two use Clang.
build_sanitized() {
  local compilers=()
  install_packages build
  install_packages test
  if [[ $1 != address ]]; then
    install_packages clang
    compilers=(CC=clang-19 CXX=clang++-19)
  fi
  env "${compilers[@]}" cmake -S "$root" -B "$root/build-$1" -G Ninja --log-level=WARNING \
    -DREPRISE_SANITIZE="$1" -DREPRISE_CUDA=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Vulkan=ON >/dev/null
  ninja -C "$root/build-$1" -j "$(nproc)" "${@:2}"
}

# The names of the tests that need the test model or an outside program, or take seconds.
# shellcheck disable=SC2034
readonly slow_tests='RealModel|Jsonschema|(^|/)Slow'

# run_tests BUILD-FOLDER "LABEL..." [CTEST ARGS]
run_tests() {
  ctest --test-dir "$root/$1" -j "$(nproc)" --output-on-failure --no-tests=error \
    -L "^(${2// /|})\$" "${@:3}"
}
