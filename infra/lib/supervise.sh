# shellcheck shell=bash
# Starts services in the background, watches them, and stops them. Their logs go to $logs.
names=()
pids=()
# For each service, the process groups last seen under it.
groups=()

# start NAME COMMAND...
start() {
    # A process group of its own keeps a terminal's Ctrl-C from stopping the services in the wrong order.
    set -m
    "${@:2}" >"${logs:?}/$1.log" 2>&1 </dev/null &
    names+=("$1") pids+=($!) groups+=($!)
    set +m
}

# Postgres and the Prefect worker put their children in new groups, which would outlive a parent that crashed.
note_groups() {
    groups[$1]=$(ps -A -o pid= -o ppid= -o pgid= -o stat= | awk -v known="${groups[$1]}" '
        BEGIN { split(known, list); for (i in list) ours[list[i]] }
        $4 !~ /^Z/ { parent[$1] = $2; group[$1] = $3 }
        END {
            for (pid in parent)
                for (above = pid; above + 0 > 1 && above in parent; above = parent[above])
                    if (group[above] in ours) { found[group[pid]]; break }
            for (id in found) printf "%s ", id
        }')
}

require_running() {
    local index
    for index in "${!pids[@]}"; do
        kill -0 "${pids[index]}" 2>/dev/null || fail "${names[index]} has stopped. Its log is $logs/${names[index]}.log"
        note_groups "$index"
    done
}

# await NAME COMMAND...: waits until the command succeeds.
await() {
    local deadline=$((SECONDS + ${STARTUP_SECONDS:=300}))
    until "${@:2}" >/dev/null 2>&1; do
        require_running
        ((SECONDS < deadline)) || fail "$1 was not ready after $STARTUP_SECONDS seconds. Its log is $logs/$1.log"
        sleep 1
    done
}

stop() {
    local group deadline=$((SECONDS + 20)) signal=TERM
    case ${names[$1]} in
    # On TERM, Postgres would wait for its clients to leave.
    postgres) signal=INT ;;
    # SeaweedFS can hang on its own idle connections. Its clients have stopped, and what they wrote is in its files.
    s3) deadline=$((SECONDS + 4)) ;;
    esac
    note_groups "$1"
    kill "-$signal" -- "-${pids[$1]}" || true
    while kill -0 "${pids[$1]}" && ((SECONDS < deadline)); do sleep 0.2; done
    note_groups "$1"
    for group in ${groups[$1]}; do kill -TERM -- "-$group" || true; done
    while [ -n "${groups[$1]}" ] && ((SECONDS < deadline)); do
        sleep 0.2
        note_groups "$1"
    done
    for group in ${groups[$1]}; do kill -KILL -- "-$group" || true; done
    wait "${pids[$1]}" || true
}

# Last first, so that each can still reach what it depends on.
stop_all() {
    local index
    trap '' INT TERM HUP
    for ((index = ${#pids[@]} - 1; index >= 0; index--)); do stop "$index" 2>/dev/null; done
}
