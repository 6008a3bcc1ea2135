# Copy .env.example to .env and fill it in. Then: docker compose up    or    docker compose --profile gpu up
name: parfocal

x-settings: &settings
  PARFOCAL_DATABASE_URL: postgresql://parfocal:${POSTGRES_PASSWORD:?set it in .env}@postgres/parfocal
  PARFOCAL_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis/0
  PARFOCAL_ARCHIVE_ROOTS: /slides

x-parfocal: &parfocal
  build: { context: ., target: cpu }
  init: true
  restart: unless-stopped
  env_file: [{ path: .env, required: false }]
  environment: *settings
  volumes:
    - data:/data
    - ${SLIDES_FOLDER:?set it in .env}:/slides:ro
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-cpu-worker: &cpu-worker
  <<: *parfocal
  profiles: ["", cpu] # The empty name starts it when no profile is chosen.
  environment:
    <<: *settings
    PARFOCAL_RECIPE: ${PARFOCAL_RECIPE:-dinov2-small}

x-gpu-worker: &gpu-worker
  <<: *parfocal
  profiles: [gpu]
  build: { context: ., target: gpu }
  environment:
    <<: *settings
    PARFOCAL_RECIPE: ${PARFOCAL_RECIPE:-midnight}
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  api:
    <<: *parfocal
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"] # Put a TLS proxy in front to reach it from other machines.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      start_period: 30s

  bulk: { <<: *cpu-worker, command: [worker, --lane, bulk] }
  interactive: { <<: *cpu-worker, command: [worker, --lane, interactive] }
  bulk-gpu: { <<: *gpu-worker, command: [worker, --lane, bulk] }
  interactive-gpu: { <<: *gpu-worker, command: [worker, --lane, interactive] }

  migrate:
    <<: *parfocal
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: parfocal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, parfocal]
      interval: 5s

  redis:
    image: redis:7.0
    restart: unless-stopped
    # Jobs live in Postgres, so Redis needs no disk.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  data:
  postgres:
