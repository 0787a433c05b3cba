# Turns sorted lines of "entrant case operations-a-second" into the table of docs/performance.md.
{ rates[$1, $2, ++count[$1, $2]] = $3; entrants[$1] }

function median(entrant, name) { return rates[entrant, name, int((count[entrant, name] + 1) / 2)] }

function shown(rate, unit) {
  if (unit == "time") return sprintf("%.2f µs", 1e6 / rate)
  if (unit == "rate") return sprintf("%.0f k/s", rate / 1e3)
  return sprintf("%.2f GB/s", rate * 1048576 / 1e9)
}

function ratio(ours, theirs, unit) {
  return theirs ? sprintf("%.2f", unit == "time" ? theirs / ours : ours / theirs) : ""
}

function row(title, name, unit, raw,    entrant, best, best_name, ours) {
  for (entrant in entrants) {
    if (entrant == "ulnet" || median(entrant, name) <= best + 0) continue
    best = median(entrant, name)
    best_name = entrant
  }
  ours = median("ulnet", name)
  printf "| %s | %s | %s | %s | %s |\n", title, shown(ours, unit),
         best ? shown(best, unit) " (" best_name ")" : "", ratio(ours, best, unit),
         ratio(ours, median("ulnet", raw), unit)
}

END {
  print "| | ulnet | Mercury at its best | to Mercury | to raw PUTs |\n|---|---|---|---|---|"
  row("null call, time", "null", "time", "raw-empty")
  row("null calls, 64 in flight", "null-64", "rate")
  row("the server reads 1 MiB", "reads", "bulk", "raw-bulk")
  row("the server writes 1 MiB", "writes", "bulk", "raw-bulk")
  row("it reads, with checksums", "reads-checksum", "bulk", "raw-bulk")
  row("it writes, with checksums", "writes-checksum", "bulk", "raw-bulk")
}
