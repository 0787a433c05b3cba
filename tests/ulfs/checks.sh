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

# The other mount does not listen.
start_other_mount() {
  mkdir -p "$scratch/other"
  start other ulfs-mount "$scratch/other" "$(nid_of server0)" "$(nid_of server1)"
  await "the other mount is there" up other mountpoint -q "$scratch/other"
}

other_bytes() { echo $(($(cable_bytes other0) + $(cable_bytes other1))); }

# Heartbeats alone are less than 100 calls would be, and far less than the data.
other_reads_from_cache() {
  local before i
  before=$(other_bytes)
  cat "$scratch/other/shared/data" >/dev/null
  for i in {1..100}; do [[ -s $scratch/other/shared/data ]] || fail "stat $i failed"; done
  (($(other_bytes) - before < 10000))
}

# change_despite SIGNAL: the other mount has a lease when it gets the signal.
change_despite() {
  local start took
  await "the other mount has a lease" other_reads_from_cache
  kill "-$1" "${pid_of[other]}"
  start=${EPOCHREALTIME//[.,]/}
  echo "$1" >>"$mount/shared/data"
  took=$(((${EPOCHREALTIME//[.,]/} - start) / 1000))
  ((took > 500 && took < 3000)) || fail "after SIG$1, a lease was free in $took ms"
  echo "the lease of a mount that got SIG$1 was free in $took ms"
}

check_leases() {
  local here=$mount/shared there=$scratch/other/shared round line
  mkdir "$here" && seq 100000 >"$here/data"
  start_other_mount
  await "the other mount has a lease" other_reads_from_cache
  exec 3<"$there/data"
  for round in {10..49}; do
    # One line ahead of the open descriptor changes, on a page that the other kernel has.
    printf '%s\n' "$round" | dd of="$here/data" bs=3 seek=$((round - 10)) conv=notrunc status=none
    line=$(dd bs=3 count=1 status=none <&3)
    [[ $line == "$round" ]] || fail "an open file shows '$line' after the write of $round"
    chmod "6$((round % 8))0" "$there/data"
    [[ $(stat -c %a "$here/data") == "6$((round % 8))0" ]] || fail "a mode is stale"
    echo "$round" >"$there/small"
    [[ $(<"$here/small") == "$round" ]] || fail "a small file is stale"
  done
  exec 3<&-
  cmp "$here/data" "$there/data" || fail "the two mounts differ"
  mv "$here" "$mount/moved" && mkdir "$here"
  [[ ! -e $there/data ]] || fail "a name is stale after its directory has moved"
  mv "$mount/moved/data" "$here" && rm -r "$mount/moved"

  change_despite STOP
  kill -CONT "${pid_of[other]}"
  [[ $(tail -n 1 "$there/data") == STOP ]] || fail "a mount that was frozen trusts its old lease"
  change_despite KILL
  wait "${pid_of[other]}" 2>/dev/null || true
  unset 'pid_of[other]'
  umount --lazy "$scratch/other"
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

# mount_is_refused MESSAGE SERVER...
mount_is_refused() {
  : >"$scratch/client.log"
  launch_mount "${@:2}"
  await "the mount is refused or made" mount_has_settled
  ! mountpoint -q "$mount" || fail "${*:2} were mounted"
  ! wait "${pid_of[client]}" || fail "a refused mount ended with status 0"
  grep -q "$1" "$scratch/client.log" || fail "the mount did not say: $1"
}

mount_has_settled() { mountpoint -q "$mount" || ! kill -0 "${pid_of[client]}" 2>/dev/null; }

# replace_disk SERVER DIRECTORY_FOR_THE_OLD_ONE [NEW_ONE]
replace_disk() {
  stop_server "$1"
  mv "$scratch/$1" "$scratch/$2"
  [[ -z ${3-} ]] || mv "$scratch/$3" "$scratch/$1"
  start_server "$1"
}

check_labels() {
  local rail
  for rail in 0 1; do inside client tc qdisc del dev "eth$rail" root; done
  seq 200000 >"$scratch/numbers"
  start_mount
  cp "$scratch/numbers" "$mount/numbers"
  stop_mount
  start_server server2
  start_mount server2 server1 server0
  cmp "$scratch/numbers" "$mount/numbers" || fail "a file differs in another order of the servers"
  cp "$scratch/numbers" "$mount/wider"
  [[ -n $(ls "$scratch/server2/objects") ]] || fail "the added server got no stripe"

  replace_disk server2 real
  dd if="$mount/wider" of=/dev/null bs=1M iflag=direct 2>"$scratch/dd.log" &&
    fail "a server on an empty disk was read"
  grep -q 'Input/output error' "$scratch/dd.log" || fail "an empty disk gave another error"
  stop_mount
  mount_is_refused "server 3, and that of $(nid_of server2) is empty" server0 server1 server2
  start_mount server2
  stop_mount
  mount_is_refused "different filesystems" server0 server1 server2
  replace_disk server2 foreign real
  mount_is_refused "directory of server 2; name them all" server0 server2
  start_mount server1 server2 server0
  cmp "$scratch/numbers" "$mount/wider" || fail "a file differs once the disk is back"
  stop_mount
  echo "servers may come in any order, and one on an empty disk is an error"
}

# unlabelled_file NAME FIRST_SERVER: stores $scratch/NAME over three servers, byte for byte as ulfs
# did before it had labels.
unlabelled_file() {
  local size stripe
  size=$(stat -c %s "$scratch/$1")
  printf 'ulf1\xa4\x01\0\0\x03%b\0\0\0\0\0\0' "\\x0$2" >"$scratch/server0/names/$1"
  truncate -s $((16 + size)) "$scratch/server0/names/$1"
  for ((stripe = 0; stripe << 18 < size; ++stripe)); do
    dd if="$scratch/$1" of="$scratch/server$((($2 + stripe) % 3))/objects/$(($2 << 8 | 3))" \
      bs=256K skip=$stripe seek=$stripe count=1 conv=notrunc status=none
  done
}

# lay_out_unlabelled NAME FIRST_SERVER
lay_out_unlabelled() {
  local server
  for server in server0 server1 server2; do
    stop_server $server
    rm -rf "${scratch:?}/$server"
    mkdir -p "$scratch/$server"/{names,objects}
  done
  unlabelled_file "$@"
  for server in server0 server1 server2; do start_server $server; done
}

check_unlabelled() {
  lay_out_unlabelled numbers 1
  replace_disk server1 real
  mount_is_refused "server 2, and that of $(nid_of server1) is empty" server0 server1 server2
  replace_disk server1 blank real
  mount_is_refused "directory of server 3" server0 server1
  start_mount server2 server0 server1
  cmp "$scratch/numbers" "$mount/numbers" || fail "a file from before labels differs"
  stop_mount

  # The second server has nothing, and rightly so.
  echo small >"$scratch/small"
  lay_out_unlabelled small 2
  start_mount server2 server1 server0
  cmp "$scratch/small" "$mount/small" || fail "a small file from before labels differs"
  stop_mount
  echo "directories without labels open whole, in any order"
}
