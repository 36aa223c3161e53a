#!/usr/bin/env bash
# Runs Postgres, S3, MLflow, a Prefect server and a Prefect worker on loopback, without Docker, until it is stopped.
# Run it in a workspace, with Ratchet and its extras s3 and postgres on the PATH. See docs/operating.md.
# `install-services.sh postgres seaweedfs` first installs those two, for which it needs micromamba, mamba or conda.
#
# The ports are PREFECT_PORT (4200), MLFLOW_PORT (5000), S3_PORT (8333), POSTGRES_PORT (5433), and SeaweedFS's own in
# lib/services.sh. The bucket `ratchet` has mlflow/ for artifacts, store/ for shared results and dvc/ for a DVC remote.
# .ratchet/services/ holds the data, logs/, the clients' variables in `env`, and `secrets`, which Postgres needs to open.
# If a service dies or is not ready within STARTUP_SECONDS (300), the script names its log, stops the rest and exits 1.
# Postgres refuses to run as root, so root needs user namespaces. In most containers, run this as another user.
set -euo pipefail
infra=$(cd "$(dirname "$0")" && pwd)
source "$infra/lib/programs.sh"
source "$infra/lib/environment.sh"
source "$infra/lib/supervise.sh"
source "$infra/lib/services.sh"
logs=$state/logs

answers() {
    curl --silent --fail --max-time 5 "http://127.0.0.1:$1"
}

# prepare NAME COMMAND...: a step of setting up a service that is running.
prepare() {
    "${@:2}" >"$logs/$1-setup.log" 2>&1 || fail "$1 could not be set up. See $logs/$1-setup.log and $1.log beside it."
}

open_state_folder
find_programs
if command -v flock >/dev/null; then
    exec 9>"$state/lock"
    flock --nonblock 9 || fail "This workspace's services are already running."
fi
# Otherwise another program's server could pass for ours.
ports=({PREFECT,MLFLOW,POSTGRES,S3,S3_GRPC}_PORT SEAWEED_{MASTER,VOLUME,FILER}{,_GRPC}_PORT)
(export "${ports[@]?}" && python "$infra/check_ports.py" "${ports[@]}")

mkdir -p "$logs" "$state/prefect"
load_secrets
eval "$(print_client_variables)"
export PREFECT_HOME=$state/prefect
export no_proxy=127.0.0.1,${no_proxy:-${NO_PROXY:-}}
export NO_PROXY=$no_proxy

trap 'stop_all; remove_s3_sockets; rm -f "$state/env"' EXIT
trap 'exit 0' INT TERM HUP

start postgres run_postgres
start s3 run_s3
await postgres postgres_is_ready
prepare postgres create_databases
start mlflow run_mlflow
start prefect run_prefect
await s3 answers "$S3_PORT/healthz"
prepare s3 python "$infra/create_bucket.py" "$bucket"
await prefect answers "$PREFECT_PORT/api/health"
await mlflow answers "$MLFLOW_PORT/health"
# Last, since it may take up a waiting run at once.
: >"$logs/worker.log"
start worker run_worker
await worker grep 'started!' "$logs/worker.log"

print_client_variables | write_privately "$state/env"
printf 'The services are up. To use them: source %q\n' "$state/env"
while true; do
    require_running
    sleep 2
done
