# Turns the samples and goals of a run, as lines of tab-separated fields, into results.json.
def lines: split("\n") | map(select(. != "") | split("\t"));
def quantile($part): sort | ((length - 1) * $part) as $at | (.[$at | floor] + .[$at | ceil]) / 2;
def summary: {median: quantile(0.5), quartiles: [quantile(0.25), quantile(0.75)]};

[$samples | lines | group_by(.[0:4])[] | map(.[4] | tonumber) as $values | .[0]
 | {network: .[0], row: .[1], kind: .[2], name: .[3], samples: $values} + ($values | summary)]
as $entrants
| def best($goal; $kind):
    [$entrants[] | select(.network == $goal.network and .row == $goal.row and .kind == $kind)]
    | if $goal.better == "less" then min_by(.median) else max_by(.median) end;
  def judged($subject_kind; $reference_kind):
    best(.; $subject_kind) as $subject | best(.; $reference_kind) as $reference
    | .subject = ($subject | {name, median, quartiles})
    | .reference = ($reference | values |= {name, median, quartiles})
    # The machine's speed drifts, so each round gives a ratio of its own.
    | .ratio = ([$subject.samples, $reference.samples // []] | transpose
                | map(.[0] / (.[1] // 1)) | summary)
    | .met = if .goal == null then null
             elif .better == "less" then .ratio.median <= .goal
             else .ratio.median >= .goal end;
  {format_version: 1, $cpu, $kernel, $congestion, seconds: ($seconds | tonumber),
   goals: [$goals | lines[] | . as $fields
           | {network: .[0], row: .[1], unit: .[2], better: .[3], title: .[4], goal: (.[7] | fromjson)}
           | judged($fields[5]; $fields[6])],
   $entrants}
