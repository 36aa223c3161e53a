# shellcheck shell=bash
# How each service is run without Docker. Secrets travel in the environment: anyone can read a command line.
: "${state:?}" "${bucket:?}" "${infra:?}"
: "${POSTGRES_PORT:=5433}" "${S3_GRPC_PORT:=18333}"
: "${SEAWEED_MASTER_PORT:=9333}" "${SEAWEED_MASTER_GRPC_PORT:=19333}"
: "${SEAWEED_VOLUME_PORT:=9340}" "${SEAWEED_VOLUME_GRPC_PORT:=19340}"
: "${SEAWEED_FILER_PORT:=9350}" "${SEAWEED_FILER_GRPC_PORT:=19350}"

find_programs() {
    local program
    for program in python prefect mlflow; do
        command -v "$program" >/dev/null || fail "$program is not on the PATH. Activate Ratchet's virtual environment."
    done
    for program in curl ps; do
        command -v "$program" >/dev/null || fail "$program is not installed."
    done
    python -c 'import psycopg2' 2>/dev/null || fail "psycopg2 is missing. Install Ratchet with its extra 'postgres'."
    postgres=$(postgres_folder) || fail "Postgres is missing. Run: $infra/install-services.sh postgres"
    weed=$(find_program weed seaweedfs) || fail "SeaweedFS is missing. Run: $infra/install-services.sh seaweedfs"

    # Postgres refuses to run as root. Another account could not enter root's folders, so it gets another id instead.
    not_as_root=(env)
    if [ "$(id -u)" = 0 ]; then
        not_as_root=(unshare --user --map-user="$(id -u nobody)")
        "${not_as_root[@]}" true 2>/dev/null ||
            fail "Postgres refuses to run as root, and user namespaces are not available. Run this as another user."
    fi
}

run_postgres() {
    if [ ! -d "$state/postgres" ]; then
        rm -rf "$state/postgres.new"
        echo "$POSTGRES_PASSWORD" | write_privately "$state/postgres.password"
        "${not_as_root[@]}" "$postgres/initdb" --pgdata "$state/postgres.new" --encoding UTF8 --locale C \
            --username ratchet --pwfile "$state/postgres.password" --auth scram-sha-256
        rm "$state/postgres.password"
        mv "$state/postgres.new" "$state/postgres"
    fi
    exec "${not_as_root[@]}" "$postgres/postgres" -D "$state/postgres" -h 127.0.0.1 -p "$POSTGRES_PORT" \
        -c unix_socket_directories=
}

postgres_is_ready() {
    "$postgres/pg_isready" --host 127.0.0.1 --port "$POSTGRES_PORT" --username ratchet --dbname postgres
}

create_databases() {
    PGPASSWORD=$POSTGRES_PASSWORD "$postgres/psql" --no-psqlrc --set ON_ERROR_STOP=1 --host 127.0.0.1 \
        --port "$POSTGRES_PORT" --username ratchet --dbname postgres --file "$infra/create-databases.sql"
}

# database_url DRIVER DATABASE
database_url() {
    echo "postgresql+$1://ratchet:$POSTGRES_PASSWORD@127.0.0.1:$POSTGRES_PORT/$2"
}

# SeaweedFS takes its one account from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
run_s3() {
    # Relative paths, since it splits -dir at commas and a socket's path must be short.
    mkdir -p "$state/s3"
    cd "$state/s3" || return
    # Without these, the filer and the volume server hand the same objects to anyone over HTTP.
    export WEED_JWT_SIGNING_KEY=$S3_SIGNING_KEY WEED_JWT_SIGNING_READ_KEY=$S3_SIGNING_KEY
    export WEED_JWT_FILER_SIGNING_KEY=$S3_SIGNING_KEY WEED_JWT_FILER_SIGNING_READ_KEY=$S3_SIGNING_KEY
    exec "$weed" -logtostderr server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
        -master.port="$SEAWEED_MASTER_PORT" -master.port.grpc="$SEAWEED_MASTER_GRPC_PORT" \
        -volume.port="$SEAWEED_VOLUME_PORT" -volume.port.grpc="$SEAWEED_VOLUME_GRPC_PORT" \
        -filer.port="$SEAWEED_FILER_PORT" -filer.port.grpc="$SEAWEED_FILER_GRPC_PORT" -filer.localSocket=filer.sock \
        -s3 -s3.port="$S3_PORT" -s3.port.grpc="$S3_GRPC_PORT" -s3.port.iceberg=0 -s3.localSocket=s3.sock \
        -master.volumeSizeLimitMB=1024 -volume.max=4096 -volume.minFreeSpace=256MiB -volume.preStopSeconds=0
}

# SeaweedFS has no option to put these elsewhere, and leaves them behind.
remove_s3_sockets() {
    rm -f /tmp/seaweedfs-{"master-grpc-$SEAWEED_MASTER_GRPC_PORT","volume-grpc-$SEAWEED_VOLUME_GRPC_PORT"}.sock \
        /tmp/seaweedfs-{"filer-grpc-$SEAWEED_FILER_GRPC_PORT","s3-grpc-$S3_GRPC_PORT"}.sock
}

run_mlflow() {
    MLFLOW_BACKEND_STORE_URI=$(database_url psycopg2 mlflow) MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
        exec mlflow server --host 127.0.0.1 --port "$MLFLOW_PORT" --workers 1 \
        --artifacts-destination "s3://$bucket/mlflow"
}

run_prefect() {
    PREFECT_SERVER_DATABASE_CONNECTION_URL=$(database_url asyncpg prefect) PREFECT_SERVER_UI_API_URL=/api \
        exec prefect server start --host 127.0.0.1 --port "$PREFECT_PORT"
}

# It creates the pool if that is absent. One run at a time, since a run takes the whole GPU.
run_worker() {
    exec prefect worker start --pool ratchet-gpu --type process --limit 1 --install-policy never
}
