# Ratchet's services on one GPU host. In a workspace, with INFRA the path of this folder:
#   source "$("$INFRA/compose-env.sh")" && docker compose -f "$INFRA/compose.yaml" up --build --detach
# The first command generates the secrets, once, and points that shell's clients at the containers. See docs/operating.md.
# It needs Compose 2.24 or later and the NVIDIA Container Toolkit. Without a GPU, remove the worker's `deploy` section.
# The data lies in two volumes, apart from that of start-local.sh. Build again after changing Ratchet's code.
name: ratchet

# The servers run from the worker's image too, so that they have the clients' versions: those in uv.lock.
x-ratchet: &ratchet
  build:
    context: ..
    dockerfile: infra/worker.Dockerfile
  env_file: telemetry.env
  init: true
  restart: unless-stopped

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?see compose-env.sh}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see compose-env.sh}
  AWS_DEFAULT_REGION: us-east-1

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 2m

services:
  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: ratchet
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see compose-env.sh}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./create-databases.sql:/docker-entrypoint-initdb.d/create-databases.sql:ro
    healthcheck:
      <<: *health
      # Over TCP, which the image's temporary server does not offer while it creates the databases.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ratchet, --dbname, postgres]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway is reachable from outside this container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=4096
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      <<: *s3-client
      WEED_JWT_SIGNING_KEY: &signing-key ${S3_SIGNING_KEY:?see compose-env.sh}
      WEED_JWT_SIGNING_READ_KEY: *signing-key
      WEED_JWT_FILER_SIGNING_KEY: *signing-key
      WEED_JWT_FILER_SIGNING_READ_KEY: *signing-key
    ports:
      - 127.0.0.1:${S3_PORT:-8333}:8333
    volumes:
      - s3:/data
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  bucket:
    <<: *ratchet
    restart: "no"
    command: [python, /opt/ratchet/infra/create_bucket.py, ratchet]
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  mlflow:
    <<: *ratchet
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --artifacts-destination=s3://ratchet/mlflow
      # MLflow refuses a Host header that it does not know, and the worker calls it by the service's name.
      - --allowed-hosts=mlflow:5000,127.0.0.1:*,localhost:*
    environment:
      <<: *s3-client
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://ratchet:${POSTGRES_PASSWORD:?see compose-env.sh}@postgres/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:${MLFLOW_PORT:-5000}:5000
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:5000/health"]

  prefect:
    <<: *ratchet
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://ratchet:${POSTGRES_PASSWORD:?see compose-env.sh}@postgres/prefect
      # Relative, so that the browser finds the API wherever it found the page, through an SSH tunnel too.
      PREFECT_SERVER_UI_API_URL: /api
      # By default the UI is unpacked inside the installed package, which is read-only here.
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports:
      - 127.0.0.1:${PREFECT_PORT:-4200}:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:4200/api/health"]

  worker:
    <<: *ratchet
    # As the workspace's owner, or its results would belong to somebody else and git would refuse the repository.
    user: ${RATCHET_USER:?see compose-env.sh}
    working_dir: &workspace ${RATCHET_WORKSPACE:?see compose-env.sh}
    volumes:
      # At the host's path, since deployments name the workspace by that.
      - {type: bind, source: *workspace, target: *workspace}
    environment:
      <<: *s3-client
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:${PREFECT_PORT:-4200}
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      MLFLOW_TRACKING_URI: http://mlflow:5000
      RATCHET_MLFLOW_UI_URL: http://127.0.0.1:${MLFLOW_PORT:-5000}
      RATCHET_STORE_URL: s3://ratchet/store
      # So that downloaded models outlive the container.
      HF_HOME: ${RATCHET_WORKSPACE:?see compose-env.sh}/.ratchet/huggingface
    # PyTorch's processes share tensors through /dev/shm, of which Docker gives 64 MB.
    shm_size: 8gb
    stop_grace_period: 30s
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/health"]

volumes:
  postgres:
  s3:
