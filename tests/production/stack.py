"""docker-compose.yaml's services as plain processes, with its commands, settings and health checks.

Only what a container would give them differs: addresses become ports on loopback, and folders are local.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.production.servers import free_port, own_postgres, program, wait_for

ROOT = Path(__file__).parents[2]
WORKERS = ("worker-1", "worker-2")


def make_env(file, *approvers):
    command = [sys.executable, ROOT / "docker" / "make_env.py", "--out", file, *approvers]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def compose_config(env_file, **variables):
    command = [program("docker-compose"), "--env-file", env_file, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(env_file.parent), **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


class Stack:
    def __init__(self, folder, services, monitors):
        self.folder, self.services, self.processes = folder, services, {}
        self.api_port, self.redis_port = free_port(), free_port()
        self.local = {
            "api-server:8080": f"127.0.0.1:{self.api_port}",
            "127.0.0.1:8080": f"127.0.0.1:{self.api_port}",
            "redis:6379": f"127.0.0.1:{self.redis_port}",
            "/opt/dags": str(ROOT / "dags"),
            "/opt/monitors": str(monitors),
            "$$": "$",
        }

    def start(self, closing):
        for name in ("airflow-database", "warehouse"):
            settings = self.services[name]["environment"]
            user = settings["POSTGRES_USER"]
            server = closing.enter_context(own_postgres(user, settings["POSTGRES_PASSWORD"]))
            server.execute(f"CREATE DATABASE {user}")
            self.local[f"{name}:5432"] = f"127.0.0.1:{server.port}"
        closing.callback(lambda: [self.kill(name) for name in self.processes])
        self.spawn("redis", "--bind", "127.0.0.1", "--port", str(self.redis_port))
        assert self.spawn("migrate").wait() == 0, (self.folder / "migrate" / "output").read_text()
        for name in ("api-server", "scheduler", "dag-processor", "triggerer", *WORKERS):
            self.spawn(name)

    def environment(self, name):
        settings = self._service(name)["environment"].items()
        return {key: self._localised(name, value) for key, value in settings if value is not None} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder / name),
            "AIRFLOW_HOME": str(self.folder / name),
            "HOSTNAME": name,
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.api_port),
        }

    def spawn(self, name, *more):
        (self.folder / name).mkdir()
        self.processes[name] = self._run(name, [*self._service(name)["command"], *more])
        return self.processes[name]

    def await_health(self, *names):
        def healthy(name):
            assert self.processes[name].poll() is None, (self.folder / name / "output").read_text()
            kind, *test = self._service(name)["healthcheck"]["test"]
            test = [str(self.redis_port) if word == "6379" else word for word in test]
            return self._run(name, ["sh", "-c", *test] if kind == "CMD-SHELL" else test).wait() == 0

        for name in names:
            wait_for(lambda name=name: healthy(name))

    def kill(self, name):
        """As when its machine loses power."""
        with suppress(psutil.NoSuchProcess):
            family = [self.processes[name], *self.processes[name].children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self.processes[name].wait()

    def listening(self):
        running = [process for process in self.processes.values() if process.poll() is None]
        addresses = set()
        for member in (member for process in running for member in (process, *process.children(True))):
            with suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
        return addresses

    def log_in(self, user):
        address = self.environment("api-server")["AIRFLOW__API__BASE_URL"]
        password = json.loads(self.environment("api-server")["AIRFLOW_PASSWORDS"])[user]
        client = httpx.Client(base_url=address, trust_env=False, timeout=120)
        login = client.post("/auth/token", json={"username": user, "password": password})
        client.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"
        return client

    def _service(self, name):
        return self.services["worker" if name in WORKERS else name]

    def _localised(self, name, text):
        local = self.local | {"/opt/airflow": str(self.folder / name)}
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    def _run(self, name, command):
        with (self.folder / name / "output").open("ab") as output:
            return psutil.Popen(
                [self._localised(name, word) for word in command],
                cwd=self.folder / name,
                env=self.environment(name),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )


@contextmanager
def running_stack(folder, monitors, **variables):
    program("redis-server")
    folder.mkdir()
    make_env(folder / ".env", "risk-lead").check_returncode()
    services = json.loads(compose_config(folder / ".env", **variables).stdout)["services"]
    with ExitStack() as closing:
        stack = Stack(folder, services, monitors)
        stack.start(closing)
        yield stack
