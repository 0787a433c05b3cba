# results.json as a Markdown table.
def short:
  (if . >= 100 then 1 elif . >= 10 then 10 else 100 end) as $scale | . * $scale | round / $scale;
def spread: "\(.median | short) (\(.quartiles[0] | short)–\(.quartiles[1] | short))";
def bound: if .better == "less" then "≤" else "≥" end;

"| net | test | ulnet | against | ratio | goal | |",
"|---|---|---|---|---|---|---|",
(.goals[]
 | [.network, "\(.title), \(.unit)", (.subject | spread),
    (if .reference then "\(.reference.name): \(.reference | spread)" else "" end),
    (if .reference then .ratio | spread else "" end),
    (if .goal then "\(bound) \(.goal)" else "" end),
    (if .met == null then "" elif .met then "met" else "**missed**" end)]
 | "| \(join(" | ")) |")
