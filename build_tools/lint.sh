#!/usr/bin/env bash
# lint.sh [FILE...]: runs the linters on the files, or on all that git does not ignore.
# lint.sh --since COMMIT: the same on all files, but clang-tidy, which is slow, only on those that
# differ from the commit's.
source "$(dirname "$0")/common.sh"

since=
if [[ ${1-} == --since ]]; then
  since=${2:?--since needs a commit}
  shift 2
fi
files=()
(($#)) && mapfile -t files < <(realpath -e --relative-to="$root" "$@")
((${#files[@]} == $#)) || exit 2
cd "$root" || exit
(($#)) || mapfile -t files < <(git ls-files --cached --others --exclude-standard)

# The sources that changed, and for each header that did, one source that includes it.
list_changed_sources() {
  local file
  { git diff --name-only "$since" && git ls-files --others --exclude-standard; } |
    while read -r file; do
      case $file in
        *.clang-tidy) git ls-files ;;
        *.h | *.hpp) find_includer "$file" ;;
        *) echo "$file" ;;
      esac
    done | sort -u
}

# The header's own source, or else the first that includes it, perhaps through other headers.
find_includer() {
  local found include="#include [<\"]${1#runtime/include/}[>\"]"
  [[ -f ${1%.*}.cpp ]] && echo "${1%.*}.cpp" && return
  if found=$(git grep --untracked -lE "$include" -- '*.c' '*.cpp'); then
    echo "${found%%$'\n'*}"
  elif found=$(git grep --untracked -lE "$include" -- '*.h' '*.hpp'); then
    find_includer "${found%%$'\n'*}"
  fi
}

# lint PATTERN COMMAND...: runs the command on the files whose names match, if any do.
status=0
lint() {
  local file matches=()
  for file in "${files[@]}"; do
    if [[ -f $file && $file =~ $1 ]]; then matches+=("$file"); fi
  done
  ((${#matches[@]})) || return 0
  echo "${*:2}: ${#matches[@]} files"
  "${@:2}" "${matches[@]}" || status=1
}

# A header is checked with the sources that include it.
# shellcheck disable=SC2317 # lint calls it.
tidy() {
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" \
    clang-tidy-22 -p build --quiet --load build/build_tools/tidy/libweir_tidy_plugin.so
}

# clang-tidy reads the generated headers and the precompiled one.
build_with_python all weir_tidy_plugin
lint '\.(c|cpp|h|hpp)$' clang-format-22 --dry-run --Werror
lint '\.(c|cpp|h|hpp)$' python build_tools/check_layers.py
lint '\.pyi?$' ruff check --quiet
lint '\.pyi?$' ruff format --check --quiet
lint '^(build_tools|python|samples)/.*\.py$' mypy --no-error-summary
lint '\.sh$|^\.ci/run$' shellcheck --external-sources --source-path=SCRIPTDIR
# A shallow clone may lack the commit, and then every file counts as changed.
if [[ $since ]] && git cat-file -e "$since^{commit}"; then
  mapfile -t files < <(list_changed_sources)
fi
lint '\.(c|cpp)$' tidy
exit "$status"
