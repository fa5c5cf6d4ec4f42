# shellcheck shell=bash
# Completion for hugefirst. Commands and flags come from its own help.

_hugefirst() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} choices='' i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    ((i + 1 != COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$word")
    return
  done
  [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word != = ]] || word=
  case $before in
    --*policy) choices='auto huge_first huge_only normal_only huge_first_p2p huge_only_p2p normal_only_p2p off' ;;
    --settle) choices='pageable lock pin' ;;
    --mappings) choices='auto off' ;;
    --pages) choices='thp hugetlb hugetlb,thp 1G,thp' ;;
    --format | -f) choices='pprof perfetto folded' ;;
    --run) choices='latest previous all' ;;
    --hooks) choices='fail forbid spill' ;;
    --space) choices='host device pinned mapped' ;;
    *)
      if ((COMP_CWORD == 1)); then
        choices="--help --version $("$1" --help | sed -n '/^Subcommands/I,$s/^  \([a-z]\+\) .*/\1/p')"
      elif [[ $word == -* ]]; then
        choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^ \+\(-., *\)\?\(--[a-z-]\+\).*/\2/p')
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _hugefirst hugefirst
