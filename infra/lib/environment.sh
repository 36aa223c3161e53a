# shellcheck shell=bash
# A workspace's secrets, and the variables that point clients at its services.
state=$PWD/.ratchet/services
bucket=ratchet
: "${PREFECT_PORT:=4200}" "${MLFLOW_PORT:=5000}" "${S3_PORT:=8333}"

fail() {
    echo "$*" >&2
    exit 1
}

open_state_folder() {
    [ -f params.yaml ] || fail "Run this in a workspace: $PWD has no params.yaml. 'ratchet init' makes one."
    mkdir -p "$state"
    chmod 700 "$state"
}

# Standard input becomes a file that only its owner can read, and that is never seen half written.
write_privately() {
    (umask 077 && cat >"$1.$$") && mv "$1.$$" "$1"
}

# Sets shell variables, so a child process gets only the ones that it is handed.
load_secrets() {
    local name secrets=(POSTGRES_PASSWORD S3_ACCESS_KEY S3_SECRET_KEY S3_SIGNING_KEY)
    if [ ! -f "$state/secrets" ]; then
        for name in "${secrets[@]}"; do
            echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')"
        done | write_privately "$state/secrets"
    fi
    unset "${secrets[@]}"
    # shellcheck source=/dev/null
    source "$state/secrets"
}

print_client_variables() {
    echo "# These would send clients to another account or server."
    echo "unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3 MLFLOW_S3_ENDPOINT_URL PREFECT_API_KEY"
    printf 'export %s\n' \
        "PREFECT_API_URL=http://127.0.0.1:$PREFECT_PORT/api" \
        "MLFLOW_TRACKING_URI=http://127.0.0.1:$MLFLOW_PORT" \
        "AWS_ENDPOINT_URL=http://127.0.0.1:$S3_PORT" \
        "AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY" \
        "AWS_SECRET_ACCESS_KEY=$S3_SECRET_KEY" \
        "AWS_DEFAULT_REGION=us-east-1" \
        "RATCHET_STORE_URL=s3://$bucket/store"
    sed -n 's/^[A-Z]/export &/p' "${infra:?}/telemetry.env"
}
