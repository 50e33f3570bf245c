# Bash reads this before the user's script. Each program becomes a function that only reports its call.
# Safety does not rest on this file: the kernel refuses whatever gets past it.
#
# Descriptors: 250 takes the records, 251 and 252 are a lock on it, and 253 leads nowhere.
# Nothing here uses =~, which would overwrite the script's BASH_REMATCH.

# Filled in by run.py: what programs print, which ones fail, and files that are elsewhere on this machine.
declare -A _sg_prints=() _sg_fails=() _sg_files=() _sg_seen=()
_sg_line=0 _sg_command='' _sg_outer='' _sg_depth=0 _sg_steps=0 _sg_starts=0 _sg_order='' _sg_pid=$BASHPID
_sg_muted='' _sg_stuck='' _sg_replaced='' _sg_in_container=''
printf -v _sg_all_names '"${!%s@}" ' {A..Z} {a..z} _
EXECIGNORE='*' FUNCNEST=200 RANDOM=0
enable -n enable suspend

_sg_say() {
    [[ $_sg_muted ]] && return
    local _sg_token
    builtin read -r -N 1 -u 251 _sg_token
    builtin printf '%s\0' $(($# + 3)) "$_sg_line" "$_sg_order $_sg_steps" "$_sg_command" "$@" >&250
    builtin printf . >&252
}

# Into _sg_found, as NAME=value: the variables whose attributes match $1.
_sg_variables() {
    local _sg_name
    builtin eval "set -- \"\$1\" $_sg_all_names"
    for _sg_name in "${@:2}"; do
        [[ $_sg_name != _sg_* && ${!_sg_name+set} && ${!_sg_name@a} == $1 ]] &&
            _sg_found+=("$_sg_name=${!_sg_name}")
    done
}

# Stands for every program. It must not be traced, nor stop at the script's `set -e`.
_sg_program() { local -; builtin set +Taeux; _sg_call "$@"; return $?; }

_sg_call() {
    local IFS=' ' _sg_found=() _sg_input='' _sg_tested='' _sg_piped='' _sg_site="$_sg_line $_sg_command"
    local _sg_asked="${*:1:8} " _sg_call="$_sg_line $*" _sg_functions=''
    _sg_asked=${_sg_asked//[0-9]}  # Process ids differ from run to run.
    _sg_seen[$_sg_call]=$((${_sg_seen[$_sg_call]:-0} + 1))
    ((${_sg_seen[$_sg_call]} > 64)) && _sg_stuck=1
    _sg_count_start "$*"
    [[ -p /dev/stdout ]] && _sg_piped=1
    # Bash ignores -e where a status is tested, as after `if` or before `||`.
    if [[ ${_sg_seen[$_sg_call]} == 1 ]]; then
        (builtin set -e; builtin false; :)
        [[ $? == 0 || $_sg_unwatched ]] && _sg_tested=1
    fi
    [[ $_sg_command == *'<<'* || ($* == @(bash|sh|sbatch|kubectl *) && -p /dev/stdin) ]] &&
        IFS='' builtin read -r -d '' _sg_input
    _sg_variables '*x*'
    [[ $_sg_command == *'<<'* || " $* " == *sh\ * ]] && _sg_functions=$(builtin declare -fx)
    _sg_say call "$_sg_asked" "$_sg_outer" "$_sg_tested" "$_sg_piped" "$PWD" "$_sg_input" \
        "$_sg_functions" $# "$@" "${_sg_found[@]}"
    [[ ${_sg_fails[$_sg_site]} ]] && return 1
    [[ $_sg_piped ]] && _sg_print '%s\n' "${_sg_answer-${_sg_prints[$_sg_asked]-1}}"
    return 0
}

# A loop that sleeps and starts nothing is waiting, so it is left much sooner.
_sg_sleep() {
    local -; builtin set +aeux
    [[ $_sg_muted ]] && builtin exit 0
    local _sg_key="$_sg_line $! $_sg_starts"
    _sg_seen[$_sg_key]=$((${_sg_seen[$_sg_key]:-0} + 1))
    _sg_seen[$_sg_line]=$((${_sg_seen[$_sg_line]:-0} + 1))
    ((${_sg_seen[$_sg_key]} < 4 && ${_sg_seen[$_sg_line]} < 65)) || _sg_stuck=1
}
sleep() { _sg_sleep; }

_sg_count_start() {
    case $1 in *sglang[\ .]* | *docker\ run* | *srun* | *sbatch* | *ssh\ * | *.sh*) ((++_sg_starts)) ;; esac
}

command_not_found_handle() { _sg_unwatched=1; _sg_program "$@"; }

# Runs before each command of the script, with its line, the script's arguments, and $_ so that it stays.
_sg_step() {
    local -; builtin set +aeux
    # Bash also calls it on entering a function or the EXIT trap, with the command that it has just shown.
    [[ $BASH_COMMAND == "$_sg_command" ]] && ((${#FUNCNAME[@]} > _sg_depth || $1 == 1 && _sg_line > 1)) && return 0
    local IFS=$' \t\n' _sg_first=${BASH_COMMAND%%[[:space:]]*} _sg_word
    [[ $BASHPID == "$_sg_pid" ]] || _sg_order+=" $_sg_steps $BASHPID" _sg_pid=$BASHPID
    _sg_line=$1 _sg_command=$BASH_COMMAND _sg_depth=${#FUNCNAME[@]}
    builtin set -- "${@:2:$#-2}"
    ((++_sg_steps < 100000)) || { _sg_say endless; builtin exit 1; }
    # What follows `exec` never runs, but a flag there shows that the command was cut short.
    [[ $_sg_replaced && $_sg_first != -* ]] && builtin exit 0
    [[ $_sg_stuck ]] && _sg_stuck='' && return 1
    [[ $_sg_command == *[\$\<]\(* || $_sg_command == *\`* ]] && _sg_outer=$_sg_command
    _sg_count_start "$_sg_command"
    case $_sg_first in
        '[[' | '[' | test | case | '(('*) _sg_test "$@" ;;
        for | select) ;;
        exec | source | . | *[![:alnum:]_./:+-]*) _sg_only_assigns || _sg_expand "$@" ;;
        *) _sg_stand_in "$_sg_first" ;;
    esac
    [[ $_sg_command == *'$?'* ]] && _sg_say status-read
    return 0
}

# `case` takes just one word, and defining a function runs nothing.
_sg_only_assigns() {
    [[ ${_sg_first%%=*} != *[![:alnum:]_+]* && $_sg_first == *=* ]] || return 1
    [[ $_sg_command == "${_sg_first%%=*}=("* ]] || builtin eval "_sg_unused() { case $_sg_command in esac; }" 2>&253
}

# Which program a command names is known only once it is expanded, so a subshell expands it ahead of time.
_sg_expand() {
    local _sg_words _sg_text
    _sg_text=$({ _sg_muted=1; builtin eval "_sg_quote $_sg_command"; } 248>&1 <&253 >&253 2>&253)
    builtin eval "_sg_words=($_sg_text)"
    while [[ ${_sg_words[0]} == [[:alpha:]_]*=* ]]; do _sg_words=("${_sg_words[@]:1}"); done
    case ${_sg_words[0]} in
        exec) builtin unset -f exec; [[ ${_sg_words[1]} ]] && exec() { _sg_exec "$@"; } ;;
        source | .) _sg_source "${_sg_words[@]}" ;;
        # No function can have such a name, so the call is reported from here.
        */*[[:space:]\$\'\"]* | *[[:space:]\$\'\"]*/*) (builtin eval "_sg_program env $_sg_command") ;;
        *) _sg_stand_in "${_sg_words[0]}" ;;
    esac
    # As arguments, assignments were split into words, so the program may be further on.
    for _sg_word in "${_sg_words[@]}"; do
        [[ $_sg_first == *=* && $_sg_word == */* ]] && _sg_stand_in "$_sg_word"
    done
}

_sg_quote() { (($#)) && builtin printf '%q ' "$@" >&248; }

_sg_stand_in() {
    [[ ! $1 || $1 == *[![:alnum:]_./:+@,%-]* ]] && return
    builtin declare -F -- "$1" >&253 && return
    [[ $1 != */* ]] && builtin type -t -- "$1" >&253 && return
    builtin eval "function $1 { _sg_program $1 \"\$@\"; }" 2>&253
}

# Reports a condition with the values in it, if a program gave one of them.
_sg_test() {
    local _sg_found=()
    for _sg_word in ${_sg_command//[![:alnum:]_]/ }; do
        [[ $_sg_word == [0-9]*[!0-9]* ]] || _sg_found+=("${!_sg_word}")
    done
    [[ "${_sg_found[*]}" == *sgunknown* || $_sg_outer == "$_sg_command" ]] && _sg_say test "${_sg_found[@]}"
    [[ $_sg_command == *\ -[bcdefLprsSwx]\ * ]] && _sg_say file-test
}

_sg_forget() { builtin unset -f "$1"; }

# The builtin stays wherever it can, since in a function `declare` would make variables local.
_sg_source() {
    builtin unset -f "$1"
    [[ $2 == /dev/* ]] && return
    if [[ $2 && ${_sg_files[$2]+set} ]]; then
        builtin eval "function $1 { _sg_forget $1; builtin eval \"\${_sg_files[\$1]}\"; }"
    elif [[ $_sg_in_container || ! -f $2 || ${_sg_seen[wrote $2]} ]]; then
        _sg_say source "$2" "$PWD" ''
        builtin eval "function $1 { _sg_forget $1; }"
    else
        _sg_say source "$2" "$PWD" found
    fi
}

_sg_exec() {
    while [[ $1 == -* ]]; do [[ $1 == -a ]] && shift; shift; done
    _sg_program "$@"
    _sg_replaced=1
}

_sg_end() {
    local - _sg_found=(); builtin set +Taeux
    _sg_variables '*'
    _sg_say end "${_sg_found[@]}"
}

# --- Builtins that would fail here, and not where the script is deployed ---

# Output that went to a file now goes to standard input, which need not take it.
_sg_print() { builtin printf "$@" 2>&253 || builtin printf -v _sg_printed "$@"; }
_sg_echo() { builtin echo "$@" 2>&253 || :; }
_sg_enter() { builtin "$@" 2>&253 || { [[ ${2-} == /* ]] && PWD=$2 || PWD+=/${2-}; }; }
_sg_nothing() { :; }
printf() { _sg_print "$@"; }
echo() { _sg_echo "$@"; }
cd() { _sg_enter cd "$@"; }
pushd() { _sg_enter pushd "$@"; }
pwd() { _sg_echo "$PWD"; }
popd() { _sg_enter popd "$@"; }
trap() { _sg_nothing; }
ulimit() { _sg_nothing; }
kill() { _sg_program kill "$@"; }

_sg_look_up() {
    builtin declare -F -- "${@: -1}" >&253 && { _sg_echo "${@: -1}"; return; }
    local _sg_answer=${*: -1}
    _sg_program which "$_sg_answer"
}
_sg_type() { if builtin declare -F -- "${@: -1}" >&253; then builtin type "$@"; else _sg_look_up "$@"; fi; }
_sg_run() {
    [[ ${1-} == -*[vV]* ]] && { _sg_look_up "$@"; return; }
    while [[ ${1-} == -* ]]; do shift; done
    case ${1-:} in
        cd) _sg_enter "$@" ;;
        echo | cat | exec) "_sg_$1" "${@:2}" ;;
        *) if [[ $(builtin type -t -- "${1-:}") == builtin ]]; then builtin "$@"; else _sg_program "$@"; fi ;;
    esac
}
command() { _sg_run "$@"; }
which() { _sg_look_up "$@"; }
type() { _sg_type "$@"; }
hash() { _sg_look_up "$@"; }

# --- Programs whose output follows from their arguments ---

_sg_dirname() {
    [[ ${1-} == -- ]] && shift
    local _sg_path=${1%/}
    [[ $_sg_path == */* ]] && _sg_path=${_sg_path%/*} || _sg_path=.
    _sg_echo "${_sg_path:-/}"
}
_sg_basename() {
    [[ ${1-} == -- ]] && shift
    local _sg_path=${1%/}
    _sg_path=${_sg_path##*/}
    _sg_echo "${_sg_path%"${2-}"}"
}
_sg_absolute() { [[ ${*: -1} == /* ]] && _sg_echo "${@: -1}" || _sg_echo "$PWD/${*: -1}"; }
_sg_seq() {
    local IFS='' _sg_number
    [[ ! $* || $* == *[!0-9]* ]] && { _sg_program seq "$@"; return; }
    case $# in 1) builtin set -- 1 1 "$1" ;; 2) builtin set -- "$1" 1 "$2" ;; esac
    for ((_sg_number = $1; _sg_number <= $3; _sg_number += $2)); do _sg_echo "$_sg_number"; done
}
_sg_cat() {
    local _sg_text='' _sg_target=${_sg_command%%$'\n'*} _sg_how=wrote
    if (($# == 0)); then
        IFS='' builtin read -r -d '' _sg_text || :
    elif [[ $# == 1 && -f $1 && $1 != /proc/* && $1 != /sys/* && ! $_sg_in_container ]]; then
        IFS='' builtin read -r -d '' _sg_text <"$1" || :
    else
        _sg_program cat "$@"
        return
    fi
    # The script may go on to run or read what it meant to write.
    if [[ $_sg_target == *'> '* && $_sg_target == *'<<'* ]]; then
        [[ $_sg_target == *'>> '* ]] && _sg_how=appended
        _sg_target=${_sg_target#*> }
        builtin eval "_sg_target=${_sg_target%% <<*}" 2>&253 || :
        _sg_seen[wrote $_sg_target]=1
        _sg_say "$_sg_how" "$_sg_target" "$PWD" "$_sg_text"
    fi
    _sg_print %s "$_sg_text"
}
dirname() { _sg_dirname "$@"; }
basename() { _sg_basename "$@"; }
realpath() { _sg_absolute "$@"; }
readlink() { _sg_absolute "$@"; }
seq() { _sg_seq "$@"; }
cat() { _sg_cat "$@"; }

# run.py sets this as the DEBUG trap. `break` leaves a loop that waits for ever.
_sg_trap='[[ ${FUNCNAME-} == _sg_* || $BASH_COMMAND == _sg_* ]] || _sg_step $LINENO "$@" "$_" || builtin break'
