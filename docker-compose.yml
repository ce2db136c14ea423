name: tabserve

x-locked-down: &locked-down
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-image: &image
  image: tabserve:local
  build:
    context: .
    args:
      PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.14-slim}

services:
  api:
    <<: [*image, *locked-down]
    ports: ["${TABSERVE_BIND:-127.0.0.1}:${TABSERVE_PORT:-8000}:8000"]
    volumes: ["./models:/models:ro", "journal:/journal"]
    environment:
      TABSERVE_MODELS: /models
      # These pass through from the shell or from .env, where they are set.
      TABSERVE_API_KEY:
      TABSERVE_WORKERS:
      TABSERVE_ACCESS_LOG:
      TABSERVE_ALLOW_PICKLE:
      TABSERVE_CORS_ORIGINS:
      TABSERVE_DEFAULT_MODEL:
      TABSERVE_DRIFT_WINDOW_SECONDS:
      TABSERVE_JOURNAL:
      TABSERVE_JOURNAL_DAYS:
      TABSERVE_JOURNAL_QUEUE_BYTES:
      TABSERVE_KEEP_ALIVE_SECONDS:
      TABSERVE_MAX_BODY_BYTES:
      TABSERVE_MAX_CELLS:
      TABSERVE_MAX_NESTING:
      TABSERVE_MAX_ROWS:
      TABSERVE_MAX_WAITING_BYTES:
      TABSERVE_UPLOAD_SECONDS:
    healthcheck:
      test: python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/ready')"
      interval: 10s
      start_period: 30s
    # This only orders their starts and stops, so that the last rows still find the database.
    depends_on:
      postgres: { condition: service_started, required: false }
    init: true
    restart: unless-stopped
    # Requests get 30 s to finish, and then the journal's queue is written.
    stop_grace_period: 50s

  # docker compose run --rm trainer [TABLE --target COLUMN ...]
  trainer:
    <<: [*image, *locked-down]
    profiles: [train]
    working_dir: /project
    volumes: [".:/project:ro", "./models:/models"]
    environment:
      TABSERVE_MODELS: /models
    # Root only for as long as it takes to become the owner of the host's models folder.
    user: "0:0"
    cap_add: [SETUID, SETGID]
    entrypoint:
      - sh
      - -c
      - exec setpriv --reuid "$$(stat -c %u /models)" --regid "$$(stat -c %g /models)" --clear-groups tabserve train "$$@"
      - trainer
    command: []

  # docker compose --profile journal up, with POSTGRES_PASSWORD and TABSERVE_JOURNAL in .env
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    profiles: [journal]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: tabserve
      # It has no default, and PostgreSQL does not start without one.
      POSTGRES_PASSWORD:
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username tabserve
      interval: 5s
    security_opt: [no-new-privileges]
    restart: unless-stopped

  # docker compose --profile monitoring up
  prometheus:
    <<: *locked-down
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    profiles: [monitoring]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    environment:
      TABSERVE_API_KEY: ${TABSERVE_API_KEY:-none}
    # Prometheus reads no variables, so the key reaches it as a file.
    entrypoint:
      - sh
      - -c
      - >-
        printf %s "$$TABSERVE_API_KEY" > /tmp/api-key &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    restart: unless-stopped

volumes:
  journal:
  postgres:
  prometheus:
