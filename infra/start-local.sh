#!/usr/bin/env bash
# Starts a Prefect server and an MLflow server on loopback, on the workspace's own databases, until it is stopped.
# Run it in a workspace, with Ratchet's virtual environment on the PATH.
set -euo pipefail

prefect_port=${PREFECT_PORT:-4200}
mlflow_port=${MLFLOW_PORT:-5000}
state=$PWD/.ratchet
mkdir -p "$state/prefect"

export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false PREFECT_HOME=$state/prefect

# Each server gets its own process group, so that its workers stop with it.
set -m
servers=()
trap 'for server in "${servers[@]}"; do kill -- "-$server" 2>/dev/null || true; done; wait' EXIT
trap 'exit 0' INT TERM

prefect server start --host 127.0.0.1 --port "$prefect_port" >"$state/prefect.log" 2>&1 </dev/null &
servers+=($!)
mlflow server --host 127.0.0.1 --port "$mlflow_port" --workers 1 --backend-store-uri "sqlite:///$state/mlflow.db" \
    --artifacts-destination "$state/mlflow-artifacts" >"$state/mlflow.log" 2>&1 </dev/null &
servers+=($!)
set +m

require_servers() {
    for server in "${servers[@]}"; do
        kill -0 "$server" 2>/dev/null || { echo "A server has stopped. See $state/*.log." >&2; exit 1; }
    done
}
for health in "$prefect_port/api/health" "$mlflow_port/health"; do
    until curl --silent --fail --noproxy '*' --output /dev/null "http://127.0.0.1:$health"; do
        require_servers
        sleep 1
    done
done
echo "export PREFECT_API_URL=http://127.0.0.1:$prefect_port/api MLFLOW_TRACKING_URI=http://127.0.0.1:$mlflow_port"
while sleep 1; do require_servers; done
