"""The wheel, used outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.lender import Lender, day, write_csv
from tests.production.servers import program

ROOT = Path(__file__).parents[2]

# Runs commands in one process, and notes every use of the network that Python itself makes.
WATCHED = """
import json, sys
seen = []
events = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostby")
sys.addaudithook(lambda event, details: event.startswith(events) and seen.append(f"{event} {details}"))

from reliax.cli import build_app
for command in json.loads(sys.argv[1]):
    assert not build_app()(command, standalone_mode=False), command
before = list(seen)

import socket, reliax.methods.neighbours as kernel
socket.getaddrinfo("127.0.0.1", 0)
found = {"network": before, "hook_works": seen != before, "kernel": kernel.__file__}
print(json.dumps(found | {"cache": kernel.nearest_rows.stats.cache_path}))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([program("uv"), "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def files(folder):
    found = (file.relative_to(folder) for file in (folder / "reliax").rglob("*") if file.is_file())
    return {file for file in found if "__pycache__" not in file.parts}


def test_the_wheel_holds_every_module_template_migration_and_data_file(installed):
    assert files(installed) == files(ROOT)
    assert {".py", ".html", ".css", ".md", ".yaml"} <= {file.suffix for file in files(installed)}


def test_the_commands_run_from_it_with_nowhere_to_cache_and_open_no_connection(installed, tmp_path):
    lender = Lender(tmp_path)
    write_csv(tmp_path / "calibration.csv", lender.applicants(300, day(-100)))
    rows = lender.applicants(300, day(0))
    lender.send(rows)
    write_csv(tmp_path / "outcomes" / "a.csv", [{"id": r["id"], "days": 90, "bad": r["bad"]} for r in rows])
    # A file in a folder's place stops even root from writing there.
    blocked = installed / "reliax" / "methods" / "__pycache__"
    blocked.touch()
    kept = {name: os.environ[name] for name in ("PATH", "RELIAX_WAREHOUSE_URL")}
    commands = [
        "calibrate monitor.yaml --data calibration.csv",
        f"score monitor.yaml --date {day(0)}",
        f"drift monitor.yaml --date {day(0)}",
        f"outcomes monitor.yaml --date {day(91)}",
        "report monitor.yaml --out report.html",
        "verify monitor.yaml",
    ]
    run = subprocess.run(
        [sys.executable, "-c", WATCHED, json.dumps([command.split() for command in commands])],
        cwd=tmp_path,
        env=kept | {"PYTHONPATH": str(installed), "HOME": str(blocked)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout.splitlines()[-1])
    assert Path(found.pop("kernel")).is_relative_to(installed)
    assert found == {"network": [], "hook_works": True, "cache": None}
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_the_kernel_is_cached_where_it_can_be():
    from reliax.methods.neighbours import nearest_rows

    assert Path(nearest_rows.stats.cache_path).is_dir()
