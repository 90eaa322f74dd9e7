# shellcheck shell=bash disable=SC2034
# Sourced by the scripts in tools/: where things are, and how to ask Bazel.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep
venv=$cache/venv
lockstep=$root/bazel-bin/lockstep

say() { echo "tools/${0##*/}: $*" >&2; }
die() { say "$@" && exit 1; }

# bazel_here COMMAND ARGUMENTS...: works from any folder, and leaves standard input alone.
bazel_here() {
  (cd "$root" && tools/bazelw "$1" --ui_event_filters=-info "${@:2}" </dev/null)
}

# c_tests [TAG]: the cc_tests, or those with that tag, as paths under bazel-bin.
c_tests() {
  local tests='kind(cc_test,//...)'
  [[ $# == 0 ]] || tests="attr(tags,'\\b$1\\b',$tests)"
  bazel_here query --noshow_progress "($tests)except(attr(tags,manual,//...))" | sed 's|^//||; s|:|/|'
}

# carried_libraries PROGRAM...: the name and path of each shared library that should travel with them.
# glibc and GCC's run time must be the other machine's own, and NVIDIA's libraries are too large.
carried_libraries() {
  ldd "$@" | awk '$2 == "=>" { print $1, $3 }' | sort -u |
    grep -Ev '^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cu(da|blas).*|nccl)\.so'
}

# Makes LOCKSTEP_TEST_DATA an absolute path, or unsets it if it is empty.
find_test_data() {
  if [[ -z ${LOCKSTEP_TEST_DATA:-} ]]; then
    unset LOCKSTEP_TEST_DATA
    return
  fi
  [[ -d $LOCKSTEP_TEST_DATA ]] || die "LOCKSTEP_TEST_DATA=$LOCKSTEP_TEST_DATA is not a folder"
  LOCKSTEP_TEST_DATA=$(realpath "$LOCKSTEP_TEST_DATA")
}

# Installs what is missing, and builds $lockstep.
build_program() {
  "$root/tools/setup" build
  bazel_here build --show_result=0 //:lockstep >&2
}

# run_client_command PURPOSE ARGUMENTS...: becomes the client package's lockstep-PURPOSE, after
# building the program if the command is going to start a group.
run_client_command() {
  local words=" ${*:2} "
  "$root/tools/setup" "$1"
  [[ "${words%% -- *} " =~ \ (--server|--help|-h)[\ =] ]] || build_program
  LOCKSTEP_BINARY=$lockstep exec "$venv/bin/lockstep-$1" "${@:2}"
}
