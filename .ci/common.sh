# What the scripts in this folder share. Each starts by sourcing it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT

export CI=true # a test may not skip for want of a package
# The tests spend a quarter of their time waiting, so one more worker than cores keeps those busy.
WORKERS=$(($(nproc) + 1))

# uv installs the test environments, which takes pip minutes.
if ! command -v uv >/dev/null; then
  python3 -m venv "$scratch/uv"
  "$scratch/uv/bin/pip" install --quiet uv
  PATH=$PATH:$scratch/uv/bin
fi
export UV_COMPILE_BYTECODE=1
# A machine may offer pip a CPU build of torch, which is gigabytes smaller.
[ -z "${PIP_FIND_LINKS:-}" ] || export UV_FIND_LINKS=${PIP_FIND_LINKS// /,}

# make_strictly TARGET [SETTING...]: with C warnings as errors, and one install for all targets.
make_strictly() {
  STANCH_STRICT_BUILD=1 make EXTRAS=test-all,lint \
    INSTALL='uv pip install --quiet --python $(VENV) --reinstall-package stanch' "$@"
}

# copy_source FOLDER: what a clone would have, and uncommitted work, but nothing that was built.
copy_source() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from - --ignore-failed-read -cf - | tar -C "$1" -xf -
}

# find_python VERSION: print the executable of one that is here, or else install one.
find_python() {
  local python own=$scratch/python$1
  for python in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/{"$1","$1".*}/bin/python "$own/bin/python"; do
    "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  if command -v micromamba >/dev/null; then
    flock "$scratch" micromamba create -qy -p "$own" -c conda-forge "python=$1" >&2 && echo "$own/bin/python"
  else
    UV_PYTHON_INSTALL_DIR=$own uv python install --quiet --no-bin "$1" >&2 &&
      UV_PYTHON_INSTALL_DIR=$own uv python find --managed-python --system "$1"
  fi
}

# offer_pythons VERSION...: to the tests of other versions, which look in tests/support/pythons.py.
offer_pythons() {
  local version
  for version in "$@"; do
    TEST_PYTHONS=$(find_python "$version"):${TEST_PYTHONS:-}
  done
  export TEST_PYTHONS
}

# requirements_of (base | EXTRA)...: as pyproject.toml has them, one a line.
requirements_of() {
  python3 - "$root/pyproject.toml" "$@" <<'END'
import sys, tomllib

with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
lists = {"base": project["dependencies"], **project["optional-dependencies"]}
for requirement in (each for name in sys.argv[2:] for each in lists[name]):
    if ">=" not in requirement:
        sys.exit(f"{requirement} has no lower bound. Give it one in pyproject.toml.")
    print(requirement)
END
}

# aside NAME COMMAND...: run it with what CPU the rest leaves. `collect NAME` then ends as it did.
declare -A started
aside() {
  (
    renice -n 19 $BASHPID >/dev/null
    "${@:2}"
  ) >"$scratch/$1.log" 2>&1 &
  started[$1]=$!
}

collect() {
  local status=0
  wait "${started[$1]}" || status=$?
  echo "== $1"
  cat "$scratch/$1.log"
  [ $status = 0 ] || echo "== $1 FAILED"
  return $status
}
