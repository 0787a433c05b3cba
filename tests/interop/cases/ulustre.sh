# shellcheck shell=bash disable=SC2154,SC2034 # The suite shares its variables with a case.
# ulustre reads what a kernel client wrote: over TCP, over Soft-RoCE, and through lnetd.
# Needs: filesystem
# Lab: --guests 2 --memory 1536 --timeout 3000

readonly kernel=/mnt/lustre mount_point=/mnt/ulustre
readonly entry_count=20000 timed_mib=256

# Guest 1 serves the filesystem and writes to it, when guest 2 asks.

# put FILE BYTES [OFFSET]
put() {
  dd if=/dev/urandom of="$1" bs=1M count="$2" seek="${3:-0}" conv=notrunc status=none \
    iflag=fullblock,count_bytes oflag=seek_bytes
}

# osd-wbcfs calls every byte a hole, so "lfs migrate" and "lfs mirror resync" copy nothing there. The
# data is copied here, and lfs only changes the layout.
copy_of() { dd if="$1" of="$1.copy" bs=1M conv=notrunc,fsync status=none; }

write_layouts() {
  lfs setstripe -c 1 plain && put plain 1500000 &&
    lfs setstripe -c 2 -S 1M striped && put striped 5000001 &&
    lfs setstripe -c 2 -S 64K narrow && put narrow 2200000 &&
    lfs setstripe -C 4 -S 128K overstriped && put overstriped 1300000 &&
    lfs setstripe -E 1M -c 1 -E 3M -c 2 -S 64K -E eof -c 2 -S 1M progressive &&
    put progressive 4500000 &&
    lfs setstripe -E 1M -c 1 -E 4M -c 1 -E eof -c 2 unwritten_component &&
    put unwritten_component 1000 && put unwritten_component 1000 6000000 &&
    lfs setstripe -E 128K -L mdt -E eof -c 2 on_mdt && put on_mdt 5000 &&
    lfs setstripe -E 128K -L mdt -E eof -c 2 past_mdt && put past_mdt 1400000 &&
    lfs setstripe -E 128K -L mdt -E eof -c 2 empty_on_mdt &&
    lfs setstripe -c 2 sparse && put sparse 5000 70000 && put sparse 5000 9000000 &&
    truncate -s 12000000 sparse &&
    lfs setstripe -i 0 mirrored && put mirrored 1200000 &&
    lfs setstripe -E eof -i 1 mirrored.copy && copy_of mirrored &&
    lfs mirror extend -N -f mirrored.copy mirrored &&
    lfs mirror create -N -i 0 -N -i 1 --flags prefer first_stale && put first_stale 300000 &&
    lfs mirror create -N -i 0 --flags prefer -N -i 1 second_stale && put second_stale 300000 &&
    head -c 1200000 /dev/zero >zeros && : >empty
}

write_tree() (
  mkdir -p "$kernel"/{tree/a/b,many} && cd "$kernel/tree" && write_layouts &&
    echo deep >a/b/$'odd \'name\' \xc3\xa4' && ln plain a/hard_link &&
    touch -d '2001-02-03 04:05:06' striped a/b && chmod 640 narrow &&
    put ../private 100 && chown 1000:1000 ../private && chmod 600 ../private &&
    put ../roots 100 && chmod 600 ../roots &&
    lfs setstripe -c 2 ../timed && put ../timed $((timed_mib << 20)) &&
    # Without objects, which would take the servers minutes to make.
    perl -e 'syscall(133, $_, 0100644, 0) == 0 or die "mknod: $!"
      for map { "$ARGV[0]/entry-$_" } 1 .. $ARGV[1]' "$kernel/many" "$entry_count" && sync
)

# Names, modes, times, sizes and contents.
describe() (
  cd "$1" && {
    find . -type f -printf '%p %m %Ts %s\n' -o -printf '%p %m %Ts\n'
    find . -type f -exec md5sum {} +
  } | sort
)

names_in() (cd "$1" && printf '%s\n' * | sort | md5sum)

rewrite() { head -c "$2" /dev/urandom | tee "$kernel/$1" | md5sum; }

server_errors() { dmesg | grep -E 'LustreError|LNetError|LBUG' || true; }

guest1() {
  local turn status
  start_kernel tcp:eth0 o2ib:eth0
  start_filesystem 192.0.2.1@tcp
  mount_filesystem 192.0.2.1@tcp "$kernel"
  check "a kernel client writes a tree, and $entry_count entries" write_tree
  dmesg --clear
  for ((turn = 1; ; turn++)); do
    await "request$turn"
    mapfile -t request <"$ULNET_LAB_SHARE/words$turn"
    [[ ${request[0]} != end ]] || break
    status=0
    ("${request[@]}") &>"$ULNET_LAB_SHARE/output$turn" || status=$?
    echo "$status" >"$ULNET_LAB_SHARE/status$turn"
    announce "answer$turn"
  done
}

# ask_server WORD...
ask_server() {
  echo >>turns
  turn=$(wc -l <turns)
  printf '%s\n' "$@" >"$ULNET_LAB_SHARE/words$turn"
  announce "request$turn"
}

# on_server COMMAND...: runs it in guest 1.
on_server() {
  local turn
  ask_server "$@"
  await "answer$turn"
  cat "$ULNET_LAB_SHARE/output$turn"
  return "$(<"$ULNET_LAB_SHARE/status$turn")"
}

# Guest 2 reads. `source` names the filesystem, and `network` has ulustre's options.

client() { ulustre --timeout 120 "${network[@]}" "$@"; }

start_mount() {
  mkdir -p "$mount_point"
  ulustre --timeout 120 "${network[@]}" mount "$source" "$mount_point" &>>mount.log &
  mount_pid=$!
  within 60 mountpoint -q "$mount_point" || { cat mount.log && return 1; }
}

stop_mount() { umount "$mount_point" && wait "$mount_pid"; }

is_the_tree() { describe "$1" | diff tree.expected -; }

has_the_entries() { [[ $(names_in "$1") == "$(<many.expected)" ]]; }

copies_tree() {
  rm -rf copy && client cp -r "$source/tree" copy && is_the_tree copy &&
    (($(stat -c %b copy/sparse) * 512 < 100000))
}

copies_entries() { rm -rf copy && client cp -r "$source/many" copy && has_the_entries copy; }

# The writer has closed the file, and still has its data in its cache.
sees_rewrites() {
  local size sum
  for size in 300000 70000 2000000; do
    sum=$(on_server rewrite rewritten "$size") &&
      [[ $(md5sum <"$mount_point/rewritten") == "$sum" ]] || return
  done
}

copies_rewritten() {
  local sum
  sum=$(on_server rewrite rewritten 500000) && client cp "$source/rewritten" rewritten &&
    [[ $(md5sum <rewritten) == "$sum" ]]
}

# outlasts_migration COMMAND...: its output stalls after the start, while the file's objects go. The
# file is longer than what a reader has ahead by then.
outlasts_migration() {
  local sum
  sum=$(on_server rewrite migrant 5000000) &&
    [[ $("$@" | {
      dd bs=4096 count=1 iflag=fullblock status=none &&
        on_server migrate migrant >&2 && cat
    } | md5sum) == "$sum" ]]
}

migrate() {
  local before
  before=$(destroyed_objects)
  lfs setstripe -c 2 "$kernel/$1.copy" && copy_of "$kernel/$1" &&
    lfs swap_layouts "$kernel/$1" "$kernel/$1.copy" && rm "$kernel/$1.copy" &&
    within 60 has_destroyed_more_than "$before"
}

destroyed_objects() {
  lctl get_param -n 'obdfilter.*.stats' | awk '$1 == "destroy" { n += $2 } END { print n + 0 }'
}

has_destroyed_more_than() {
  lctl set_param -n 'osp.*.force_sync=1' && (($(destroyed_objects) > $1))
}

as_user() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
is_denied() { ! "$@" 2>denial && grep 'Permission denied' denial; }

logs_no_error() { on_server server_errors >server.errors && ! grep . server.errors; }

# read_everything DESCRIPTION
read_everything() {
  check "$1: cp -r gives the same tree, with its holes and times" copies_tree
  check "$1: cp gives a file that was just rewritten" copies_rewritten
  check "$1: cat outlasts a migration" outlasts_migration client cat "$source/migrant"
  check "$1: ulustre mounts" start_mount
  check "$1: the mount shows the same tree" is_the_tree "$mount_point/tree"
  check "$1: the mount lists all $entry_count entries" has_the_entries "$mount_point/many"
  check "$1: the mount shows each rewrite" sees_rewrites
  check "$1: a read through the mount outlasts a migration" \
    outlasts_migration cat "$mount_point/migrant"
  check "$1: ulustre unmounts" stop_mount
  check "$1: the servers have logged no error" logs_no_error
}

# The kernel's acceptor would take port 988 on all addresses, and a client needs none.
start_kernel_client() {
  modprobe sunrpc
  insmod "$ULNET_LUSTRE/libcfs.ko"
  insmod "$ULNET_LUSTRE/lnet.ko" accept=none
  insmod "$ULNET_LUSTRE/ksocklnd.ko"
  lnetctl lnet configure
  lnetctl net add --net tcp --if eth0 --skip-mr-route-setup
  mount_filesystem 192.0.2.1@tcp "$kernel"
}

# rate NAME COMMAND...: with cold caches. It notes MiB/s in the file NAME.rates.
rate() {
  local start
  lctl set_param -n 'ldlm.namespaces.*.lru_size=clear'
  start=${EPOCHREALTIME/./}
  "${@:2}" || return
  printf '%.1f\n' "$((timed_mib * 10 ** 9 / (${EPOCHREALTIME/./} - start)))e-3" >>"$1.rates"
}

# Not cp(1), which never ends on osd-wbcfs, where every byte is said to be a hole.
read_all() { dd if="$1" of=/dev/null bs=1M status=none; }

# Emulated, and on a shared host: the figures are printed, not judged.
time_reads() {
  local name
  read_all "$kernel/tree/striped" || return # Connects to the OSTs.
  for _ in 1 2 3; do
    rate kernel read_all "$kernel/timed" &&
      rate cp client cp "$source/timed" /dev/null &&
      start_mount && rate mount read_all "$mount_point/timed" && stop_mount || return
  done
  for name in kernel cp mount; do echo "emulated MiB/s, $name: $(xargs <"$name.rates")"; done
}

check_callers_and_failures() {
  check "ulustre mounts" start_mount
  check "a user reads a private file" as_user 1000 cat "$mount_point/private"
  check "another user may not" is_denied as_user 1001 cat "$mount_point/private"
  check "nor may root" is_denied cat "$mount_point/private"
  check "root reads its own" cat "$mount_point/roots"
  on_server lctl set_param -n 'mdt.*.root_squash=99:99'
  check "but not once it is squashed" is_denied cat "$mount_point/roots"
  on_server lctl set_param -n 'mdt.*.root_squash=0:0'
  check "the servers have logged no error" logs_no_error

  check "the targets evict the client" on_server evict 192.0.2.3@tcp
  check "it reads on" sees_rewrites
  kill -KILL "$mount_pid"
  wait "$mount_pid" 2>/dev/null || umount "$mount_point"
  check "a killed client holds up no writer" on_server timeout 30 truncate -s 5 "$kernel/rewritten"
  on_server dmesg --clear
}

evict() {
  local target uuid
  for target in "mdt.$fsname-MDT0000" "obdfilter.$fsname-OST000"{0,1}; do
    uuid=$(lctl get_param -n "$target.exports.$1.uuid") && [[ $uuid ]] &&
      lctl set_param -n "$target.evict_client=$uuid" || return
  done
}

# use_address NET ADDRESS [MORE_YAML]
use_address() {
  printf 'net:\n  - net type: %s\n    local NI(s):\n      - nid: %s\n%s\n' "$1" "$2@$1" "${3-}" >client.yaml
  network=(--config "$PWD/client.yaml")
}

over_tcp() {
  source=192.0.2.1@tcp:/$fsname network=()
  check "with no config, ulustre lists the filesystem" prints "tree" client ls "$source"
  read_everything tcp
}

over_rdma() {
  source=192.0.2.1@o2ib:/$fsname network=()
  read_everything o2ib
  use_address o2ib 192.0.2.3
  check "with a config that names no peer_credits, ulustre lists" prints "tree" client ls "$source"
  check "and the servers accept its queue depth at once" logs_no_error
}

# The client is on a TCP net that only lnetd shares.
through_router() {
  local neighbour_pid route='route: [{net: o2ib, gateway: 127.0.0.2@tcp1}]'
  printf 'net:\n' >router.yaml
  printf '  - net type: %s\n    local NI(s):\n      - nid: %s\n' \
    o2ib 192.0.2.4@o2ib tcp1 127.0.0.2@tcp1 >>router.yaml
  echo "options lnet forwarding=enabled ${router_checks[*]}" >router.conf
  export ULNET_ADMIN=$PWD/admin
  lnetd --config router.yaml --config router.conf --admin "$ULNET_ADMIN" &>>lnetd.log &
  lnetd_pid=$!
  check "lnetd starts" within 120 test -S admin
  # A router reports a net as down while nobody there pings it, as between two runs of ulustre.
  use_address tcp1 127.0.0.4 "$route"
  echo "options lnet ${router_checks[*]}" >neighbour.conf
  mv client.yaml neighbour.yaml
  lnetd --config neighbour.yaml --config neighbour.conf --admin "$PWD/neighbour" &>>lnetd.log &
  neighbour_pid=$!
  check "another node joins the client's net" within 120 test -S neighbour
  check "the servers get a route" on_server add_route lnetctl tcp1 192.0.2.4@o2ib
  on_server dmesg --clear # A route that comes up is logged as an error.
  source=192.0.2.1@o2ib:/$fsname
  use_address tcp1 127.0.0.3 "$route"
  read_everything lnetd
  check "lnetd forwarded the data" has_forwarded ulnetctl 50000000
  on_server lnetctl route del --net tcp1 --gateway 192.0.2.4@o2ib
  kill "$neighbour_pid"
  stop_lnetd
}

beside_the_kernel() {
  source=192.0.2.1@tcp:/$fsname
  use_address tcp 192.0.2.4
  start_kernel_client
  check "the kernel's client and ulustre read in turns" time_reads
  cat output
}

prepare_client() {
  modprobe fuse
  on_server describe "$kernel/tree" >tree.expected
  on_server names_in "$kernel/many" >many.expected
}

guest2() {
  prepare_client
  over_tcp
  check "tcp: cp -r gives all $entry_count entries" copies_entries
  check_callers_and_failures
  over_rdma
  through_router
  beside_the_kernel
  ask_server end
}
