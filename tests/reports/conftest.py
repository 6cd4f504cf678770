import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import sync_playwright

from reliax.config import Monitor
from tests.reports.pages import AwkwardLender

_QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium, and put it on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET_CHROMIUM)


@pytest.fixture(scope="session")
def eventful_lender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eventful")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{folder / 'warehouse.db'}")
        return AwkwardLender(folder).live_through_an_alarm()


@pytest.fixture
def eventful(eventful_lender, monkeypatch):
    """Shared, so a test may only read its warehouse."""
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{eventful_lender.folder / 'warehouse.db'}")
    return eventful_lender


@pytest.fixture
def morning_after(monkeypatch):
    """Sets the calendar to the day after the one given."""
    return lambda day: monkeypatch.setattr(Monitor, "today", lambda _: day + timedelta(1))
