# Reads lines of "node, load, ticks, operations" and prints a line for each load.
def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) / 2;
def spread: "\(median | round) (\(min | round) to \(max | round))";
def costs($node): map(select(.node == $node).us);

[inputs | split("\t")
 | {node: .[0], load: .[1], us: ((.[2] | tonumber) * 1e6 / $hertz / (.[3] | tonumber))}]
| group_by(.load)[]
| ((costs("ulnet") | median) / (costs("kernel") | median) * 100 | round / 100) as $ratio
| "  \(.[0].load): kernel \(costs("kernel") | spread), ulnet \(costs("ulnet") | spread), ratio \($ratio)"
