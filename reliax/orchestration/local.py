"""`reliax up`: Airflow's services on this machine, on loopback, until they are told to stop."""

import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from reliax.errors import ReliaxError
from reliax.orchestration.home import PYTHON, STATE, alone_in, prepare_home

HOST = "127.0.0.1"
ADMIN = "admin"

_START_SECONDS = 900
_STOP_SECONDS = 15


@dataclass
class LocalAirflow:
    home: Path
    port: int
    environment: dict[str, str] = field(repr=False)
    processes: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict)
    family: set[psutil.Process] = field(default_factory=set)  # the services and all that they started

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def passwords(self) -> Path:
        return self.home / "passwords.json"

    def start(self) -> None:
        if self._spawn("db", "migrate").wait():
            raise self._stopped("db")
        del self.processes["db"]
        # The API server goes first, since tasks call it.
        self._spawn("api-server")
        self._wait_for("metadatabase")
        self._spawn("dag-processor")
        # Without the flag, these serve task logs on every interface.
        self._spawn("scheduler", "--skip-serve-logs")
        self._spawn("triggerer", "--skip-serve-logs")
        self._wait_for("scheduler", "dag_processor", "triggerer")

    def watch(self) -> None:
        """Waits a moment, and raises if a service has stopped."""
        time.sleep(1)
        self._note_family()
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise self._stopped(name)

    def stop(self) -> None:
        self._note_family()
        for process in self.processes.values():
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        # A second Ctrl-C ends the wait, and not the stopping.
        with suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
            for process in self.processes.values():
                process.wait(deadline - time.monotonic())
        # A task that is cut off leaves a whole batch or none, and Airflow retries it.
        self._note_family()
        for member in self.family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in self.processes.values():
            process.wait()

    def _note_family(self) -> None:
        """Kept up while they run, since the workers of a scheduler that died are no longer its children."""
        self.family = {member for member in self.family if member.is_running()}
        for process in self.processes.values():
            if process.poll() is None:
                service = psutil.Process(process.pid)
                self.family |= {service, *service.children(recursive=True)}

    def _spawn(self, name: str, *arguments: str) -> "subprocess.Popen[bytes]":
        with (self.home / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [*PYTHON, "airflow", name, *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                umask=0o077,
                start_new_session=True,
            )
        return self.processes[name]

    def _stopped(self, name: str) -> ReliaxError:
        return ReliaxError(f"Airflow's {name} process stopped; see {self.home / name}.log")

    def _wait_for(self, *parts: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._healthy(parts):
            if time.monotonic() > deadline:
                raise ReliaxError(f"Airflow did not start in {_START_SECONDS} s; its logs are in {self.home}")
            self.watch()

    def _healthy(self, parts: Iterable[str]) -> bool:
        connection = HTTPConnection(HOST, self.port, timeout=10)
        try:
            connection.request("GET", "/api/v2/monitor/health")
            health = json.load(connection.getresponse())
        except (OSError, HTTPException, ValueError):
            return False
        finally:
            connection.close()
        return all(health[part]["status"] == "healthy" for part in parts)


@contextmanager
def local_airflow(monitors: Sequence[Path], approvers: Iterable[str], port: int) -> Iterator[LocalAirflow]:
    """Yields once Airflow is healthy. However the block ends, so do all of Airflow's processes."""
    with alone_in(Path.cwd()):
        home = Path.cwd() / STATE / "airflow"
        _require_free(port)
        airflow = LocalAirflow(home, port, prepare_home(home, monitors))
        roles = dict.fromkeys(approvers, "user") | {ADMIN: "admin"}
        _write_passwords(airflow.passwords, roles)
        airflow.environment |= server_settings(airflow, roles)
        try:
            airflow.start()
            yield airflow
        finally:
            airflow.stop()


def server_settings(airflow: LocalAirflow, roles: dict[str, str]) -> dict[str, str]:
    no_proxy = airflow.environment.get("no_proxy") or airflow.environment.get("NO_PROXY")
    return {
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(airflow.port),
        "AIRFLOW__API__BASE_URL": airflow.address,
        "AIRFLOW__API__INSTANCE_NAME": "Reliax",
        # Its page loads scripts from a public server.
        "AIRFLOW__API__ENABLE_SWAGGER_UI": "False",
        # Airflow's own is too short for its signature. A new one for each start also ends old logins.
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{airflow.address}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, roles.items())),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(airflow.passwords),
        "AIRFLOW__CORE__PARALLELISM": "4",
        # Scoring can keep every core busy, and the services must not take that for a fault.
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
        "no_proxy": f"{no_proxy},{HOST}" if no_proxy else HOST,
    }


def _write_passwords(file: Path, users: Iterable[str]) -> None:
    """Left to itself, Airflow would make the file readable by all and print the passwords to its log."""
    file.touch(mode=0o600)
    try:
        known = dict(json.loads(file.read_text() or "{}"))
    except (ValueError, TypeError):
        raise ReliaxError(f"{file} must be a JSON object of users and passwords; mend or remove it") from None
    passwords = {user: known.get(user) or secrets.token_urlsafe(18) for user in users}
    file.write_text(json.dumps(passwords, indent=2) + "\n")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise ReliaxError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another with --port"
        ) from None
