# CAPTURES=/path/to/captures CATALOG=/path/to/catalog docker compose -f docker/compose.yaml up
#
# Neither Prefect nor Dask asks for a password, so ports are published on loopback only.
name: spfusion

x-spfusion: &spfusion
  image: spfusion:cpu
  build: &build
    context: ..
    dockerfile: docker/Dockerfile
  user: ${SPFUSION_USER:-1000:1000}
  init: true
  restart: unless-stopped

# The serving process and every worker see the data at the same paths.
x-captures: &captures
  type: bind
  source: ${CAPTURES:-../captures}
  target: /data/captures
  read_only: true
  bind: { create_host_path: false }
x-catalog: &catalog
  type: bind
  source: ${CATALOG:-../catalog}
  target: /data/catalog
  bind: { create_host_path: false }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-prefect}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *spfusion
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:-prefect}@postgres:5432/prefect
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 40

  serve:
    <<: *spfusion
    command: [spfusion, serve, /data/lab.yaml]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
    volumes:
      - *captures
      - *catalog
      - ./lab.yaml:/data/lab.yaml:ro
    depends_on:
      prefect: { condition: service_healthy }
      worker: { condition: service_started }

  scheduler:
    <<: *spfusion
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard]

  worker: &worker
    <<: *spfusion
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --no-dashboard]
    volumes: [*captures, *catalog]
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: spfusion:cuda
    build:
      <<: *build
      args: { TORCH: cuda }
    command:
      [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --no-dashboard, --resources, GPU=1]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  postgres:
