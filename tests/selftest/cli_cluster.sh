#!/bin/bash
# Many nodes on loopback: run --from, launchers, survey, and saved results.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
quiet=(--wait sleep --timeout 60)

nodes=()
for node in 1 2 3 4; do
  serve "$subnet.$node@tcp" --port "$port" --wait sleep
  nodes+=("$pid")
done
group=(--port "$port" --from "$subnet.[1-2]" --to "$subnet.[3-4]@tcp")

measures '(.flows | length) == 4 and ([.nodes[].cpu.ns_per_op > 0] == [true, true, true, true])
          and ([.latency_histogram_ns[][1]] | add) == .ops' \
  "${group[@]}" --wait sleep --test brw-read --size 64k --check --output "$work/a.json"
measures '[.flows[].to] == .settings.to' "${group[@]}" --wait sleep --distribute 1:1

exits 0 survey "${quiet[@]}" --port "$port" --to "$subnet.[1-3]" --seconds 0.02 --size 4k,64k \
  --concurrency 2 --slow 0 --json --output "$work/survey.html" --output "$work/survey.json"
holds '(.sweep | length) == 4 and ([.pairs[] | [.from, .to]] | unique | length) == 6'
[[ $(grep -o '<svg' "$work/survey.html" | wc -l) -ge 5 ]] || fail "the report lacks charts"
exits 0 survey "${quiet[@]}" "${group[@]}" --seconds 0.02 --size 4k --concurrency 1 --slow 0 --csv
[[ $(grep -c '^1,"pair"' "$work/out") == 8 ]] || fail "not both directions of four pairs"

echo "Saved results are read back, and compared."
exits 0 report "$work/a.json" "$work/survey.json" --output "$work/both.html"
prints '^test +brw-read of 64 KiB'
jq '.slices = []' "$work/a.json" | sed '1s/^/\xef\xbb\xbf/; s/$/\r/' >"$work/before.json"
jq '.slices = [] | .ops_per_s *= 0.8' "$work/a.json" >"$work/after.json"
exits 0 diff "$work/after.json" "$work/before.json"
exits 0 diff "$work/before.json" "$work/after.json" --tolerance 25
exits 1 diff "$work/before.json" "$work/after.json"
complains 'ops/s -20.0%'
exits 1 diff "$work/a.json" "$work/survey.html"
complains 'survey.html: not JSON'
exits 1 report "$work"
complains 'directory'
refuses 'no workload in common' diff "$work/a.json" "$work/survey.json"
refuses 'must end in' run --output "$work/results.txt"
exits 1 run --output "$work/absent/results.json"
cp "$work/survey.json" "$work/kept.json"
(trap '' XFSZ && ulimit -f 1 && exec "$selftest" report "$work/a.json" --output "$work/kept.json") \
  >/dev/null 2>"$work/err" && fail "a file that did not fit was saved"
complains 'cannot write .*kept.json'
cmp "$work/survey.json" "$work/kept.json" || fail "a full disk destroyed the old results"
refuses 'own server' run --port "$port" --from "$subnet.1" --to "$subnet.1"
refuses 'at most 4096' run --to 'h[1-99999999]'
refuses 'requires --to' run --from "$subnet.1"

echo "A launcher starts agents; one that fails to start is named, and the rest are measured."
cat >"$work/launch" <<END
#!/bin/bash
[[ \$1 != agent13 ]] && exec "\${@:2}" --if "$subnet.\${1#agent}"
END
chmod +x "$work/launch"
launch=(--launch "$work/launch {host}" "${quiet[@]}")
exits 1 run "${launch[@]}" --from 'agent[10-11]' --to 'agent[12-13]' --seconds 0.1 --json
holds '(.flows | length) == 2 and .ops > 0 and .problems == ["the agent on agent13 exited with status 1"]'
refuses '\{host\}' run --launch rsh --to agent1

echo "Launched agents serve their console alone."
background owner run "${launch[@]}" --port "$port" --from agent10 --to agent11 --seconds 600 --json
owner=$pid
is_listening() { [[ -n $(ss -Htln src "$1:$port") ]]; }
eventually is_listening "$subnet.10"
eventually is_listening "$subnet.11"
exits 1 run "${quiet[@]}" --port "$port" --from "$subnet.10" --to "$subnet.3" --seconds 0.1
complains 'serves only the console that launched it'
exits 1 run "${quiet[@]}" --port "$port" --to "$subnet.11" --seconds 0.1
complains 'serves only the console that launched it'
await_load_on "$(pgrep -n -P "$owner")"
kill -INT "$owner"
ends 0 owner "$owner"
holds '.errors == 0 and .ops > 0'

echo "A node that is killed is named, and the rest are reported."
background run run "${group[@]}" "${quiet[@]}" --distribute 1:1 --seconds 600 --warmup 0 --json
await_load_on "${nodes[0]}"
kill -KILL "${nodes[1]}"
await_load_on "${nodes[0]}"
kill -INT "$pid"
ends 1 run "$pid"
complains "$subnet.2@tcp failed"
holds '[.flows[] | .ops > 0 and .errors == 0] == [true]'

echo "A console that is killed leaves no load."
background run run --port "$port" --from "$subnet.1" --to "$subnet.3" --wait sleep --seconds 600 --timeout 3
await_load_on "${nodes[0]}"
kill -KILL "$pid"
is_idle() {
  local before
  before=$(cpu_ticks "$1")
  sleep 2
  (($(cpu_ticks "$1") == before))
}
eventually is_idle "${nodes[0]}"
