#!/bin/bash
# Checks layout, the direction of includes, shell scripts and clang-tidy's findings.
# Usage: lint.sh [--format] [PATH...]      --format only rewrites the layout of the C files.
set -euo pipefail
cd "$(dirname "$0")/.."

format=false
if [[ ${1:-} == --format ]]; then
    format=true
    shift
fi

c_files=() units=() scripts=()
while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    case $file in
    *.c) c_files+=("$file") units+=("$file") ;;
    *.h) c_files+=("$file") ;;
    *.sh | *.bash | .ci/run) scripts+=("$file") ;;
    esac
done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
if ((${#c_files[@]} + ${#scripts[@]} == 0)); then
    echo "lint: found no C file or script to check" >&2
    exit 1
fi

if $format; then
    ((${#c_files[@]} == 0)) || clang-format -i "${c_files[@]}"
    exit
fi

status=0
if ((${#c_files[@]})); then
    clang-format --dry-run --Werror "${c_files[@]}" || status=1
    python3 scripts/check_includes.py "${c_files[@]}" || status=1
fi
if ((${#scripts[@]})); then
    shellcheck --external-sources "${scripts[@]}" || status=1
fi
if ((${#units[@]})); then
    printf '%s\0' "${units[@]}" |
        xargs -0 -n 1 -P "${JOBS:-$(nproc)}" clang-tidy --quiet -p "${BUILD:-build}" \
            --extra-arg=-Wno-unknown-warning-option 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d' || status=1
fi
((status)) || echo "lint: ${#c_files[@]} C files and ${#scripts[@]} scripts are clean"
exit $status
