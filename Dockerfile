FROM python:3.11.14-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /src
# The dependencies go first, so that a change to Reliax does not install them again.
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --extra celery --no-install-project
COPY reliax reliax
RUN uv sync --frozen --no-dev --extra celery --no-editable

FROM python:3.11.14-slim-bookworm
# LightGBM needs libgomp.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 50000 --create-home --home-dir /opt/airflow airflow \
    && install -d -o airflow -g airflow /opt/airflow/logs
COPY --from=build /opt/venv /opt/venv
COPY dags /opt/dags
ENV PATH=/opt/venv/bin:$PATH AIRFLOW_HOME=/opt/airflow
USER 50000
WORKDIR /opt/airflow
CMD ["reliax", "--help"]
