# Airflow with Celery workers, and a warehouse of its own. See docs/production.md.
#   python3 docker/make_env.py risk-lead && docker compose up --build --wait
name: reliax

x-health: &health
  interval: 30s
  timeout: 60s
  retries: 5
  start_period: 120s

x-database: &database
  image: postgres:15.18-bookworm
  restart: unless-stopped
  shm_size: 256mb
  healthcheck:
    <<: *health
    interval: 5s
    # Over TCP, since the server that sets up a new volume answers on its socket too.
    test: [CMD, pg_isready, --host, 127.0.0.1]

x-settings: &settings
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__DAGS_FOLDER: /opt/dags
  AIRFLOW__CORE__LOAD_EXAMPLES: "False"
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "False"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run docker/make_env.py}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run docker/make_env.py}
  AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run docker/make_env.py}
  AIRFLOW__API__BASE_URL: ${AIRFLOW_URL:-http://127.0.0.1:${AIRFLOW_PORT:-8080}}
  AIRFLOW__API__INSTANCE_NAME: Reliax
  # Its page loads scripts from a public server.
  AIRFLOW__API__ENABLE_SWAGGER_UI: "False"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${AIRFLOW_DATABASE_PASSWORD:?run docker/make_env.py}@airflow-database:5432/airflow
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run docker/make_env.py}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:-2}
  # Scoring can keep every core busy, and the services must not take that for a fault.
  AIRFLOW__CELERY__OPERATION_TIMEOUT: "60"
  AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "60"
  AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT: "300"
  AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT: "300"
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: ${LOST_WORKER_SECONDS:-300}
  RELIAX_MONITORS: /opt/monitors
  RELIAX_WAREHOUSE_URL: postgresql+psycopg://reliax:${WAREHOUSE_PASSWORD:?run docker/make_env.py}@warehouse:5432/reliax
  # Passed on where they are set.
  RELIAX_WAREHOUSE_SCHEMA:
  RELIAX_WAREHOUSE_TIMEOUT:

x-airflow: &airflow
  # With no `image`, it is always built here and never looked for in a registry.
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  environment: *settings
  volumes:
    - ${MONITORS_FOLDER:-./include/monitors}:/opt/monitors:ro
    - logs:/opt/airflow/logs
    - output:/opt/airflow/output
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
    warehouse: { condition: service_healthy }

# Whatever the feeds and the alert channels need, for the services that use them.
x-credentials: &credentials
  - docker/passed_on.env
  - { path: "${CREDENTIALS_FILE:-credentials.env}", required: false }

services:
  airflow-database:
    <<: *database
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${AIRFLOW_DATABASE_PASSWORD:?run docker/make_env.py}
    volumes: [airflow-database:/var/lib/postgresql/data]

  warehouse:
    <<: *database
    environment:
      POSTGRES_USER: reliax
      POSTGRES_PASSWORD: ${WAREHOUSE_PASSWORD:?run docker/make_env.py}
    volumes: [warehouse:/var/lib/postgresql/data]
    ports: ["127.0.0.1:${WAREHOUSE_PORT:-5433}:5432"]

  redis:
    image: redis:7.2.11-bookworm
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run docker/make_env.py}
    # Through its input, so that the password is in no list of processes.
    command:
      - sh
      - -c
      - |
        exec redis-server - --save "" "$$@" <<END
        requirepass $$REDISCLI_AUTH
        END
      - redis
    healthcheck:
      <<: *health
      interval: 5s
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  migrate:
    <<: *airflow
    restart: "no"
    command: [airflow, db, migrate]
    depends_on:
      airflow-database: { condition: service_healthy }

  api-server:
    <<: *airflow
    environment:
      <<: *settings
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: ${AIRFLOW_USERS:?run docker/make_env.py}
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
      AIRFLOW_PASSWORDS: ${AIRFLOW_PASSWORDS:?run docker/make_env.py}
    # Left to itself, Airflow would make up passwords and print them to its log.
    command:
      - sh
      - -c
      - (umask 077 && printenv AIRFLOW_PASSWORDS > /opt/airflow/passwords.json) && exec airflow api-server
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1:8080"); c.request("GET", "/api/v2/monitor/health"); assert c.getresponse().status == 200

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    env_file: *credentials
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  worker:
    <<: *airflow
    env_file: *credentials
    command: [sh, -c, 'exec airflow celery worker --skip-serve-logs --celery-hostname "$$HOSTNAME"']
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 5m
    depends_on:
      api-server: { condition: service_healthy }
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --timeout 30 --destination "celery@$$HOSTNAME"

volumes:
  airflow-database:
  warehouse:
  logs:
  output:
