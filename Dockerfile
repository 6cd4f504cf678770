FROM python:3.11.14-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /src
# The dependencies go first, so that a change to Reliax does not install them again.
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY reliax reliax
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.11.14-slim-bookworm
# LightGBM needs libgomp, and the charts a sans-serif font.
# Any user id can run it: Docker and Kubernetes put one that they do not know in group 0.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 fonts-liberation \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 50000 --gid 0 --home-dir /opt/airflow airflow \
    && install -d -o airflow -g 0 -m 770 /opt/airflow /opt/airflow/logs /opt/airflow/output
COPY --from=build /opt/venv /opt/venv
COPY dags /opt/dags
# Airflow asks for the user's name, which an unknown id has only through USER.
ENV PATH=/opt/venv/bin:$PATH AIRFLOW_HOME=/opt/airflow HOME=/opt/airflow USER=airflow
USER 50000
WORKDIR /opt/airflow
CMD ["reliax", "--help"]
