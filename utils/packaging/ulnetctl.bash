# shellcheck shell=bash
# Completion for ulnetctl, which knows its own words. Where it has none, bash offers files.
_ulnetctl() {
  mapfile -t COMPREPLY < <("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _ulnetctl ulnetctl
