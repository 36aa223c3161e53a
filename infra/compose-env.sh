#!/usr/bin/env bash
# Writes the variables that compose.yaml and the clients need, and prints the file's path. In a workspace:
#   source "$(infra/compose-env.sh)"
set -euo pipefail
infra=$(cd "$(dirname "$0")" && pwd)
source "$infra/lib/environment.sh"

open_state_folder
load_secrets
{
    print_client_variables
    sed 's/^/export /' "$state/secrets"
    printf 'export %s=%q\n' PREFECT_PORT "$PREFECT_PORT" MLFLOW_PORT "$MLFLOW_PORT" S3_PORT "$S3_PORT" \
        RATCHET_WORKSPACE "$(pwd -P)" RATCHET_USER "$(id -u):$(id -g)"
    # Volumes belong to a project, and a Postgres volume opens only with the password that it was made with.
    echo "export COMPOSE_PROJECT_NAME=ratchet-$(cksum <"$state/secrets" | cut -d ' ' -f 1)"
} | write_privately "$state/compose.env"
echo "$state/compose.env"
