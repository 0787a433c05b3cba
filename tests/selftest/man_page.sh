#!/bin/bash
# The man page names exactly the flags that --help does.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
page=$(dirname "$0")/../../man/lnet-selftest.1

flags() { grep -oE -- '(^|[^-[:alnum:]])--[a-z][-a-z]*' | sed 's/^[^-]//' | sort -u; }

mandoc -T lint -W warning "$page"
diff <(for command in '' run survey compare techniques serve report diff; do
  "$selftest" $command --help
done | flags) <(mandoc -T ascii "$page" | sed 's/.\x08//g' | flags)
