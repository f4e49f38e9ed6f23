#!/bin/bash
# Checks layout, the direction of includes, shell scripts, Python and clang-tidy's findings.
# Without a PATH it also builds the objects of src/, and checks them for circles of calls.
# Usage: lint.sh [--format] [PATH...]      --format only rewrites the layout of the C files.
set -euo pipefail
cd "$(dirname "$0")/.."

format=false
if [[ ${1:-} == --format ]]; then
    format=true
    shift
fi

c_files=() units=() scripts=() python=() typed=()
while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    case $file in
    *.c) c_files+=("$file") units+=("$file") ;;
    *.h) c_files+=("$file") ;;
    *.sh | *.bash | .ci/run) scripts+=("$file") ;;
    *.py)
        grep -qxF "$file" scripts/unlinted-python.txt && continue
        python+=("$file")
        [[ $file == tests/* ]] || typed+=("$file")
        ;;
    esac
done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
if ((${#c_files[@]} + ${#scripts[@]} + ${#python[@]} == 0)); then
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
if (($# == 0)); then
    python3 scripts/check_calls.py "${BUILD:-build}" "${JOBS:-$(nproc)}" || status=1
fi
if ((${#scripts[@]})); then
    shellcheck --external-sources "${scripts[@]}" || status=1
fi
if ((${#python[@]})); then
    flake8 --max-line-length 100 "${python[@]}" || status=1
fi
if ((${#typed[@]})); then
    MYPYPATH=bench mypy --strict --follow-imports silent --no-error-summary \
        --cache-dir "${BUILD:-build}/mypy" "${typed[@]}" || status=1
fi
if ((${#units[@]})); then
    printf '%s\0' "${units[@]}" |
        xargs -0 -n 1 -P "${JOBS:-$(nproc)}" clang-tidy --quiet -p "${BUILD:-build}" \
            --extra-arg=-Wno-unknown-warning-option 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d' || status=1
fi
((status)) ||
    echo "lint: ${#c_files[@]} C files and $((${#scripts[@]} + ${#python[@]})) scripts are clean"
exit $status
