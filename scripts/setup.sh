# shellcheck shell=bash
# Sourced by the other scripts. It moves to the root of the repository. Each function installs only
# what is missing, and says so first.

[[ -z ${LIBTORCH:-} ]] || LIBTORCH=$(realpath -e "$LIBTORCH")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

readonly venv=.venv
readonly torch_version=2.11.0
readonly test_requirements=('pytest==9.*' 'pytest-xdist==3.*' 'schedulefree==1.4.*' 'transformers==5.*')
readonly example_requirements=('datasets==5.*' 'peft==0.22.*' 'ipykernel==7.*')

# Build folders that lie side by side then share their compiled files.
export CCACHE_BASEDIR=$PWD

say() { printf '\n==> %s\n' "$*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# Takes a package, or "package:least-version".
is_installed() {
  local status version least=
  [[ $1 == *:* ]] && least=${1#*:}
  read -r status version < <(dpkg-query -W -f '${db:Status-Status} ${Version}\n' "${1%:*}" 2>/dev/null)
  [[ $status == installed ]] && dpkg --compare-versions "$version" ge "$least"
}

# Each argument is a Debian package, or several joined by "|" of which the first available is taken.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so these are taken to be installed: $*"
    return
  fi
  local wanted choice missing=() chosen=() sudo=()
  for wanted in "$@"; do
    for choice in ${wanted//|/ }; do is_installed "$choice" && continue 2; done
    missing+=("$wanted")
  done
  ((${#missing[@]})) || return 0

  say "Downloading and installing with apt-get: ${missing[*]//|/ or }"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  for wanted in "${missing[@]}"; do
    for choice in ${wanted//|/ }; do
      [[ -n $(apt-cache madison "${choice%:*}") ]] && break
    done
    chosen+=("${choice%:*}")
  done
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends --no-remove "${chosen[@]}" ||
    die "apt-get failed. If that is because it would remove a package, such as an older Boost," \
      "decide for yourself with: sudo apt-get install ${chosen[*]}"
}

# need_wheels NAME DESCRIPTION REQUIREMENT...
need_wheels() {
  local stamp=$venv/installed-$1 description=$2
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$*" ]] && return
  say "Downloading from PyPI into $venv: $description"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$stamp"
}

site_packages() { "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

need_torch_wheel() {
  need_wheels torch "torch $torch_version with its CUDA 13 libraries and nvcc (2.8 GB, 5.3 GB unpacked)" \
    "torch==$torch_version" 'cuda-toolkit[nvcc,cccl,crt,nvvm]==13.0.2' numpy
  # The wheels lack two names under which nvcc and CMake look for the runtime.
  local cuda
  cuda=$(site_packages)/nvidia/cu13
  [[ -e $cuda/lib64 ]] || ln -s lib "$cuda/lib64"
  [[ -e $cuda/lib/libcudart.so ]] || ln -s libcudart.so.13 "$cuda/lib/libcudart.so"
}

# What the tests and the benchmark compare Lockstep with.
need_reference_tools() {
  need_wheels references "pytest, CTranslate2, sacreBLEU, schedulefree, SentencePiece, TensorBoard and Transformers (130 MB)" \
    "${test_requirements[@]}" 'ctranslate2==4.*' 'sacrebleu==2.6.*' 'sentencepiece==0.2.*' 'tensorboard==2.*'
  need_python_torch
}

# The options for CMake that add the Python package to the build.
readonly with_python=(-DLOCKSTEP_PYTHON=ON -DPython_EXECUTABLE="$PWD/$venv/bin/python")

# What those options need. The virtual environment then imports the package from the build folder.
need_binding_tools() {
  need_packages python3-venv python3-dev
  need_wheels binding "nanobind and cloudpickle (1 MB)" 'nanobind==3.1.*' 'nanobind-backend==1.*' 'cloudpickle==3.*'
  echo "$PWD/build/python" >"$(site_packages)/lockstep-build.pth"
}

need_python_package() {
  need_binding_tools
  LOCKSTEP_TARGET=lockstep_python_stub scripts/build "${with_python[@]}"
  need_reference_tools
  need_example_tools
}

# What the Python examples, and the tests of the package, train with.
need_example_tools() {
  need_wheels examples "Datasets, PEFT and a Jupyter kernel (150 MB)" "${example_requirements[@]}"
}

# Lets the virtual environment import the PyTorch that the program was built with, so that the two
# are compared on one version. An unpacked LibTorch has no Python side, so it gets the wheel.
need_python_torch() {
  local libtorch link
  libtorch=$(own_libtorch)
  link=$(site_packages)/own-torch.pth
  if [[ -f $libtorch/__init__.py ]]; then
    dirname "$libtorch" >"$link"
  else
    rm -f "$link"
    need_torch_wheel
  fi
}

# Prints the folder of the user's own LibTorch: $LIBTORCH, or python3's torch if it is new enough.
own_libtorch() {
  if [[ -n ${LIBTORCH:-} ]]; then
    echo "$LIBTORCH"
    return
  fi
  python3 - "$torch_version" "$PWD/$venv" <<'PYTHON'
import importlib.metadata, importlib.util, pathlib, re, sys

def release(version):
    return [int(part) for part in re.findall(r"\d+", version)[:2]]

spec = importlib.util.find_spec("torch")
if spec and spec.origin and release(importlib.metadata.version("torch")) >= release(sys.argv[1]):
    if not spec.origin.startswith(sys.argv[2]):
        print(pathlib.Path(spec.origin).parent)
PYTHON
}

# The options for CMake that make another build's commands the same as those in build/.
compiler_options_of_build() {
  sed -nE 's/^(CMAKE_CXX_COMPILER|CMAKE_COMPILE_WARNING_AS_ERROR):/-D&/p' build/CMakeCache.txt | xargs
}

# As many compilers as there are cores, if memory allows 2 GB for each.
build_jobs() {
  local fit
  fit=$(awk '/^MemAvailable/ { print int($2 / 2000000) }' /proc/meminfo)
  echo $((fit < 1 ? 1 : fit < $(nproc) ? fit : $(nproc)))
}
