# shellcheck shell=bash disable=SC2034 # The scripts that source this file use its tables.
# For each fuzzer: the code that it aims at, its longest input, and the length of its short run.

declare -A aims=(
  [admin]='lnet/admin/(protocol|service|commands|views|(net|rule|show|overview)_commands)\.cpp'
  [config]='lnet/config/(files|modprobe|topology_strings|yaml_.*|driver_options|plan|model|words)\.cpp'
  [discovery]='lnet/(peer/|route/(route_table|gateway_checks)|wire/ping_buffer)'
  [handshakes]='lnd_tcp/protocol/(handshake|wire)\.cpp|lnd_rdma/wire/(handshake|codec|common|compact)'
  [lustre]='lustre_client/wire/(config_log|directory|layout|message|replies)'
  [nids]='lnet/(wire/nid|config/pattern)\.cpp'
  [rdma]='lnd_rdma/(data/|wire/(codec|compact|credits)|connect/(accept|dial))'
  [rpc]='lnet/rpc/'
  [selftest]='selftest/(node|load|rpc|wire)/'
  [shm]='lnd_shm/(ring/|link/|system/peer_memory)'
  [tcp]='lnd_tcp/(endpoint/|protocol/(frame_|link_state))|lnet/(match/|worker/receiving)'
)
declare -A max_bytes=([nids]=120 [handshakes]=600 [config]=2000)
readonly script_max_bytes=1000
declare -A short_runs=([lustre]=5000 [nids]=2000 [handshakes]=5000 [config]=300)
readonly script_short_runs=60

# fuzz PROGRAM TARGET FOLDER [FLAG]...    Becomes the fuzzer. The folder keeps its corpus, and any
# input that fails.
# Looking for leaks after each input, or the entropic schedule, would take most of the time. Leaks
# show at the exit.
fuzz() {
  local program=$1 target=$2 folder=$3
  shift 3
  mkdir -p "$folder/corpus"
  ASAN_OPTIONS=max_malloc_fill_size=65536:quarantine_size_mb=64:${ASAN_OPTIONS-} \
    UBSAN_OPTIONS=print_stacktrace=1 \
    exec "$program" --target="$target" --seeds="$folder/corpus" -artifact_prefix="$folder/" \
    -max_len="${max_bytes[$target]-$script_max_bytes}" -timeout=300 -report_slow_units=300 \
    -detect_leaks=0 -entropic=0 -print_final_stats=1 -print_funcs=0 "$@" "$folder/corpus"
}
