#!/bin/bash
# The man pages name exactly the commands and options that --help does.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
begin
pages=$here/../../man

page() { mandoc -T ascii -O width=1000 "$pages/$1" | sed 's/.\x08//g'; }
long_options() { grep -oE -- '(^|[^-[:alnum:]])--[a-z][-_a-z0-9]*' | sed 's/^[^-]//' | sort -u; }
with_letters() { grep -oE -- '-[a-zA-Z], --[a-z][-_a-z0-9]*' | sort -u; }

# agree HELP MANUAL
agree() {
  same "$(long_options <<<"$1")" "$(long_options <<<"$2")"
  same "$(with_letters <<<"$1")" "$(with_letters <<<"$2")"
}

silent mandoc -T lint -W warning "$pages"/{lnetd.8,ulnetctl.8,lnet.conf.5}
agree "$(lnetd --help)" "$(page lnetd.8)"

manual=$(page ulnetctl.8)
agree "$(ulnetctl --help)" "$(sed '/^COMMANDS/,$d' <<<"$manual")"
same "$(ulnetctl --list-commands)" "$(sed -n 's/^\.Ss //p' "$pages/ulnetctl.8")"
while read -ra words; do
  agree "$(ulnetctl "${words[@]}" --help)" \
    "$(awk -v title="   ${words[*]}" '/^ {0,3}[^ ]|^   [^ ]/ { inside = $0 == title } inside' <<<"$manual")"
done < <(ulnetctl --list-commands)

manual=$(page lnet.conf.5; page ulnetctl.8)
for setting in $(ulnetctl --complete set ''); do
  [[ $manual == *"$setting"* ]] || failed "no page describes the setting $setting"
done
finish
