# shellcheck shell=bash disable=SC2154 # The sourcing script has the mount and its servers.
# What is asked of the mounted filesystem.

# All but a directory's size, which depends on its history, and its owner's rights.
describe() {
  find "$1" -type d -printf '%P %y %T@\n' -o -printf '%P %y %m %s %T@ %l\n' | sort
}

copy_and_compare() {
  cp -R --preserve=mode,timestamps "$1" "$mount/$2" || fail "cannot copy $1"
  stop_mount
  start_mount
  diff -r --no-dereference "$1" "$mount/$2" || fail "the copy of $1 differs"
  diff <(describe "$1") <(describe "$mount/$2") || fail "the copy of $1 has other attributes"
}

check_tree() {
  copy_and_compare "$tree" tree
  echo "a tree of $(find "$tree" | wc -l) names copied, and compares equal after a new mount"
}

check_striping() {
  local server object
  head -c 4M /dev/urandom >"$mount/striped"
  for server in server0 server1; do
    object=$(find "$scratch/$server/objects" -size +3M -newer "$scratch/client.conf" -printf '%k')
    ((object >= 2048 && object < 3072)) || fail "$server has $object KiB of a file of 4 MiB"
  done
}

# The same steps here and on a local directory must leave the same result.
exercise() (
  mkdir "$1" && cd "$1" || exit
  seq 200000 >numbers
  cp numbers shrunk && truncate -s 300001 shrunk && truncate -s 900000 shrunk
  echo end | dd of=sparse bs=1 seek=1500000 status=none
  echo middle | dd of=numbers bs=7 seek=37449 conv=notrunc status=none # Across a stripe's end.
  echo more >>numbers
  seq 100000 >rewritten && echo short >rewritten
  echo old >target && echo new >source && mv source target
  mkdir -p a/b gone && echo deep >a/b/file && mv a c && rmdir gone
  ! rmdir c 2>/dev/null && ! mkdir c 2>/dev/null || exit
  echo fixed >$'odd name\n\xff' && chmod 444 odd*
  ln -s /nowhere/at/all link && : >empty
  # shellcheck disable=SC2094 # It is read after it has lost its name.
  echo unlinked >doomed && { rm doomed && cat; } <doomed >rescued
  sync numbers . || exit
  # More names than one reply holds.
  mkdir many && seq -f 'many/%0250g' 140 | xargs mkdir
)

check_calls() {
  exercise "$scratch/local" || fail "a file operation failed on the local disk"
  exercise "$mount/calls" || fail "a file operation failed"
  stop_mount
  start_mount
  diff -r --no-dereference "$scratch/local" "$mount/calls" || fail "file operations differ"
  [[ $(stat -c %a "$mount"/calls/odd*) == 444 ]] || fail "a mode was lost"
  echo "holes, truncation, renames, links and long listings behave as on a local disk"
}

fio_runs() { kill -0 "${pid_of[fio]}" 2>/dev/null; }

# Whether each rail has carried so many bytes since fio started, or fio has ended.
both_carried() {
  (($(rail_bytes 0) - before[0] >= $1 && $(rail_bytes 1) - before[1] >= $1)) || ! fio_runs
}

# A rail that has just been mended is found by a ping.
uses_both_rails() {
  before=("$(rail_bytes 0)" "$(rail_bytes 1)")
  dd if=/dev/zero of="$mount/probe" bs=1M count=2 status=none
  (($(rail_bytes 0) - before[0] > 100000 && $(rail_bytes 1) - before[1] > 100000))
}

# run_fio WHAT [FAULT...]: the fault comes once both rails are carrying fio's data.
run_fio() {
  local what=$1 bytes=$((fio_mib << 20)) start at_fault after
  local -a before
  await "both rails are in use" uses_both_rails
  rm -f "$mount"/fio.*
  before=("$(rail_bytes 0)" "$(rail_bytes 1)") start=$SECONDS
  timeout 400 fio --name=fio --directory="$mount" --thread --numjobs=4 --size=$((bytes / 4)) \
    --rw=randwrite --bsrange=4k-1m --direct=1 --fallocate=none --end_fsync=1 --randrepeat=0 \
    --verify=crc32c --verify_fatal=1 --verify_state_save=0 --group_reporting \
    --output-format=terse >"$scratch/fio.log" 2>&1 &
  pid_of[fio]=$!
  if (($# > 1)); then
    await "both rails carry fio's data" both_carried $((bytes / 16))
    "${@:2}"
    at_fault=$(($(rail_bytes 0) + $(rail_bytes 1)))
  fi
  wait "${pid_of[fio]}" || fail "fio, when $what"
  unset 'pid_of[fio]'
  # The sixth field is the KiB that were read.
  [[ $(cut -sd ';' -f 6 "$scratch/fio.log") == $((bytes >> 10)) ]] || fail "fio did not verify it all"
  (($(rail_bytes 0) - before[0] >= bytes / 16 && $(rail_bytes 1) - before[1] >= bytes / 16)) ||
    fail "$what: fio did not use both rails"
  if (($# > 1)); then
    after=$(($(rail_bytes 0) + $(rail_bytes 1) - at_fault))
    ((after >= bytes)) || fail "$what: the fault came too late, only $after bytes before the end"
  fi
  echo "fio wrote and verified $fio_mib MiB in $((SECONDS - start)) s: $what"
}

check_removal() {
  rm -rf "${mount:?}"/*
  [[ -z $(find "$scratch"/server?/{names,objects} -mindepth 1) ]] || fail "removal left files behind"
}

forge() {
  write_config forger
  inside forger "$build/tests/bin/ulfs-forge" "$scratch/forger.conf" "$(nid_of server0)" "$@"
}

check_confinement() {
  local outside=$scratch/outside before
  mkdir -p "$outside/empty"
  printf 'ulf1\0\0\0\0\1\0\0\0\0\0\0\0hidden' >"$outside/secret"
  ln -s secret "$outside/link"
  ln -s "$outside/secret" "$scratch/server0/objects/77"
  snapshot() { find "$outside" "$scratch/server0/objects" -printf '%p %m %s %T@ %C@\n'; }
  before=$(snapshot)
  forge escape "$outside" || fail "a forged request got through"
  [[ $(snapshot) == "$before" ]] || fail "something outside the export has changed"
}

check_resend() {
  coproc forge resend
  pid_of[forger]=$COPROC_PID
  read -r _ <&"${COPROC[0]}" || fail "the forger has ended"
  kill -STOP "${pid_of[server0]}"
  await "the server stands still" grep -q '^State:.T' "/proc/${pid_of[server0]}/status"
  echo >&"${COPROC[1]}"
  read -r _ <&"${COPROC[0]}" || fail "the forger has ended"
  restart_server server0
  wait "${pid_of[forger]}" || fail "a resent request failed"
  echo "a request that was resent to a restarted server succeeded"
}
