# Reads lines of "index, kind, name, value" and prints one row's table.
def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) / 2;
def short: . * 100 | round / 100 | tostring;
def padded($width): . + " " * ([$width - length, 1] | max);

[inputs | split("\t") | {index: (.[0] | tonumber), kind: .[1], name: .[2], value: (.[3] | tonumber)}]
| [group_by(.index)[] | map(.value) as $values
   | .[0] + {median: ($values | median), least: ($values | min), most: ($values | max)}] as $all
| "", $title,
  ($all[] | "  \(.name | padded(46))\(.median | short | padded(9))(\(.least | short) to \(.most | short))"),
  (("peer", "limit") as $kind
   | $all | map(select(.kind == $kind)) | select(length > 0)
   | if $better == "less" then min_by(.median) else max_by(.median) end
   | "  ulnet / best \($kind) (\(.name)): \($all[0].median / .median | short)")
