"""Against a real API server on loopback. It is served under a path, as behind a proxy.

Its warehouse is PostgreSQL, and its auth manager grants rights DAG by DAG.
"""

import json
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from reliax.orchestration.home import PYTHON, prepare_home
from tests.databases import new_postgres_database
from tests.lender import Lender
from tests.reports.pages import SQL, AwkwardLender

USERS = {"admin": "admin", "cards-analyst": "viewer", "operator": "viewer"}
PASSWORD = "for-this-test-only"


@pytest.fixture(scope="module")
def served_lender(tmp_path_factory):
    with new_postgres_database() as url:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RELIAX_WAREHOUSE_URL", url)
            lender = AwkwardLender(tmp_path_factory.mktemp("served")).live_through_an_alarm()
        yield lender, url


@pytest.fixture(scope="module")
def address(browser, served_lender, tmp_path_factory):
    lender, warehouse = served_lender
    home = tmp_path_factory.mktemp("airflow")
    monitors = [lender.file, Lender(home / "mortgages", name="mortgages").file, home / "overdrafts.yaml"]
    monitors[-1].write_text("name: overdrafts\ndecisions: {}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}/airflow"
    (home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
    environment = prepare_home(home, monitors) | {
        "RELIAX_WAREHOUSE_URL": warehouse,
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.reports.rights.RightsByDag",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, USERS.items())),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
    }
    with (home / "airflow.log").open("w") as log:
        options = {"env": environment, "stdout": log, "stderr": log}
        for command in (("db", "migrate"), ("dags", "reserialize")):
            subprocess.run([*PYTHON, "airflow", *command], check=True, **options)
        with subprocess.Popen([*PYTHON, "airflow", "api-server", "--apps", "core"], **options) as server:
            try:
                _wait_for(server, address)
                yield address
            finally:
                server.terminate()


def _wait_for(server, address):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            return build_opener(ProxyHandler({})).open(f"{address}/api/v2/monitor/health", timeout=30).close()
        time.sleep(0.5)
    pytest.fail("Airflow's API server did not start")


@pytest.fixture
def context(browser):
    with browser.new_context(color_scheme="null") as context:
        context.set_default_timeout(60_000)
        yield context


def get(context, address, path, user):
    login = context.request.post(f"{address}/auth/token", data={"username": user, "password": PASSWORD})
    headers = {"Authorization": f"Bearer {login.json()['access_token']}"}
    return context.request.get(f"{address}/reliax/{path}", headers=headers)


def log_in(page, user):
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(PASSWORD)
    page.locator("button[type=submit]").click()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer expired"}, {"Cookie": "_token=expired"}])
def test_without_a_login_every_page_gives_the_same_empty_answer(context, address, headers):
    for path in ("", "cards", "unknown", "docs", "openapi.json"):
        answer = context.request.get(f"{address}/reliax/{path}", headers=headers, max_redirects=0)
        assert (answer.status, answer.text()) == (307, "")
        assert answer.headers["location"] == f"/airflow/api/v2/auth/login?next=%2Fairflow%2Freliax%2F{path}"


def test_a_user_sees_only_the_monitors_whose_dags_they_may_all_read(context, address):
    def listed(user):
        page = get(context, address, "", user).text()
        return [name for name in ("cards", "mortgages", "overdrafts") if name in page]

    assert listed("admin") == ["cards", "mortgages", "overdrafts"]
    assert listed("cards-analyst") == ["cards"]
    assert listed("operator") == []
    hidden, unknown = (get(context, address, name, "cards-analyst") for name in ("mortgages", "unknown"))
    assert (hidden.status, hidden.text()) == (unknown.status, unknown.text())
    assert hidden.status == 404


def test_a_page_is_neither_cached_nor_framed_by_another_site(context, address):
    headers = get(context, address, "cards", "cards-analyst").headers
    assert headers["cache-control"] == "no-store"
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "frame-ancestors 'self'" in headers["content-security-policy"]


def test_an_alerts_link_leads_through_the_login_and_the_menu_leads_to_the_list(context, address):
    page = context.new_page()
    page.goto(f"{address}/reliax/cards")
    log_in(page, "cards-analyst")
    page.get_by_role("heading", name="The guarantee is suspended").wait_for()

    page.goto(f"{address}/")
    page.get_by_role("link", name="Reliax", exact=True).click()
    frame = page.frame_locator("iframe[title=Reliax]")
    frame.get_by_role("link", name="cards").click()
    frame.get_by_role("heading", name="The guarantee is suspended").wait_for()
    with page.expect_download() as download:
        frame.get_by_text("Routes by day").click()
    assert download.value.path().read_text(encoding="utf-8-sig").startswith("day,route,")

    frame.get_by_role("link", name=SQL, exact=True).click()
    frame.get_by_role("heading", name=f"cards, {SQL}").wait_for()
    page.get_by_role("link", name="Reliax", exact=True).click()
    frame.get_by_role("heading", name="Monitors").wait_for()


def test_the_address_without_its_slash_leads_to_the_list(context, address):
    answer = context.request.get(f"{address}/reliax", max_redirects=0)
    assert (answer.status, urljoin(answer.url, answer.headers["location"])) == (307, f"{address}/reliax/")


def test_a_broken_monitor_stays_on_the_list_with_the_reason(context, address):
    listed, own = (get(context, address, path, "admin").text() for path in ("", "overdrafts"))
    assert "Not running" in listed
    assert all("decisions.id" in page for page in (listed, own))
    assert get(context, address, "overdrafts", "cards-analyst").status == 404


def test_the_page_follows_airflows_dark_theme_and_fits_a_phone(context, address):
    page = context.new_page()
    page.set_viewport_size({"width": 390, "height": 800})
    page.add_init_script("localStorage.setItem('theme', 'dark')")
    page.goto(f"{address}/")
    log_in(page, "admin")
    page.get_by_role("link", name="Reliax", exact=True).click()
    frame = page.frame_locator("iframe[title=Reliax]")
    frame.get_by_role("link", name="cards").click()
    frame.locator("#guarantee").wait_for()
    body = frame.locator("body")
    assert body.evaluate("body => getComputedStyle(body).backgroundColor") == "rgb(16, 22, 31)"
    assert body.evaluate("body => body.scrollWidth <= innerWidth")
