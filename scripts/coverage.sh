# shellcheck shell=bash
# Turns the profiles of the coverage preset into counts of lines. Run from the project's root.

# count_lines FOLDER PROGRAM...    From the folder's raw profiles, writes files.txt (each file, its
# lines that ran, and its lines with code) and missed.txt (each line that did not run).
count_lines() {
  local folder=$1 program
  shift
  llvm-profdata merge --sparse --failure-mode=all -o "$folder/merged" "$folder"/*.profraw
  # One at a time, since programs may define the same name differently.
  for program; do
    llvm-cov export --format=lcov --skip-functions --instr-profile="$folder/merged" \
      --ignore-filename-regex='^/usr/|/tests/' "$program" 2>/dev/null || true
  done | awk -F '[:,]' -v root="$PWD/" -v missed="sort -t: -k1,1 -k2n >'$folder/missed.txt'" '
    $1 == "SF" { file = index($2, root) == 1 ? substr($2, length(root) + 1) : $2 }
    $1 == "DA" { ran[file ":" $2] += $3 > 0 }
    END {
      for (line in ran) {
        split(line, parts)
        all[parts[1]]++
        if (ran[line]) hit[parts[1]]++; else print line | missed
      }
      for (file in all) print file, hit[file] + 0, all[file]
    }' | sort >"$folder/files.txt"
}

# coverage_of FOLDER REGEX    Of the files whose path starts with a match.
coverage_of() {
  { grep -E "^($2)" "$1/files.txt" || true; } | awk '
    { hit += $2; all += $3 }
    END { printf "%5.1f%% of %5d lines\n", all ? 100 * hit / all : 0, all }'
}
