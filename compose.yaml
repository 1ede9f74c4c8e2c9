# A Ray cluster on one machine, with PostgreSQL and optuna-dashboard. See docs/deploying.md.
#
#   docker compose up --build --wait
#   docker compose exec head freshsweep run configs/digits.yaml gpus=1 'storage=${STORAGE_URL}'
#
# The driver runs in the head's container, because it must be on a node of the cluster.
name: freshsweep

x-secrets:
  - &password ${POSTGRES_PASSWORD:?put a random one in .env}
  - &token ${RAY_AUTH_TOKEN:?put a random one in .env}

x-storage: &storage
  STORAGE_URL: postgresql+psycopg://freshsweep@postgres/freshsweep
  PGPASSWORD: *password

x-image: &image
  build:
    context: .
    args:
      USER_ID: ${USER_ID:-1000}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *image
  shm_size: 8gb # DataLoader workers and NCCL pass tensors through /dev/shm.
  volumes:
    - ${PROJECT:-.}:/project # Both see the code and the sweep's folder, so nothing is copied.
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:52365/api/local_raylet_healthz"]
    interval: 5s
    start_period: 2m

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: freshsweep
      POSTGRES_PASSWORD: *password
    volumes:
      - studies:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=freshsweep]
      interval: 5s
      start_period: 60s

  head:
    <<: *node
    # With no CPUs on offer, no trial runs beside the driver.
    command: >-
      ray start --block --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
      --object-store-memory=200000000
    environment:
      <<: *storage
      RAY_ADDRESS: head:6379
      RAY_AUTH_TOKEN: *token
    ports:
      - 127.0.0.1:8265:8265 # Ray's dashboard
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --object-store-memory=200000000
    environment:
      RAY_AUTH_TOKEN: *token
    restart: on-failure
    depends_on:
      head: {condition: service_healthy}
    deploy: # Remove this block on a machine without an NVIDIA GPU.
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  dashboard:
    <<: *image
    # optuna-dashboard does not start on a database without Optuna's tables; `studies` makes them.
    command:
      - sh
      - -c
      - >-
        optuna studies --storage "$$STORAGE_URL"
        && exec optuna-dashboard --host 0.0.0.0 --port 8080 "$$STORAGE_URL"
    environment: *storage
    ports:
      - 127.0.0.1:8080:8080 # It has no login.
    depends_on:
      postgres: {condition: service_healthy}

volumes:
  studies:
