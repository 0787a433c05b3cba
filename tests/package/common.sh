# shellcheck shell=bash disable=SC2034 # The sourcing scripts use $build.
# For the scripts beside it, whose argument is the build folder. They work in a scratch folder, on
# copies of a user's projects.
set -Eeuo pipefail
build=$(realpath "${1:?usage: $0 BUILD_FOLDER}")
tree=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"' ERR
cp -r "$tree/tests/package/consumer" "$tree/examples/unix_driver" "$scratch"
cd "$scratch"
export CMAKE_GENERATOR=Ninja

# Addresses that no other run has.
subnet=127.$((100 + $$ % 100)).$(($$ / 100 % 256))

# talks PROGRAM...
talks() {
  for program; do
    [[ $("$program" "$subnet.1@tcp" "$subnet.2@tcp") == "$subnet.2@tcp answers" ]]
  done
}

# selftest_runs PROGRAM
selftest_runs() {
  "$1" run --net tcp --test put --check --seconds 0.3 --json | jq -e '.ops > 0 and .errors == 0'
}

# lacks PATTERN COMMAND...: the command succeeds, and its output does not match.
lacks() {
  local output
  output=$("${@:2}")
  if grep -E "$1" <<<"$output"; then return 1; fi
}
