from datetime import date

from reliax.reports.build import build_report, to_bytes
from reliax.reports.queries import Selection
from reliax.warehouse.database import upgrade
from tests.formats.conftest import plain  # noqa: F401
from tests.formats.test_release_0_2_0 import cards  # noqa: F401
from tests.reports.pages import Page


def test_what_an_earlier_release_stored_is_reported_before_any_new_check(plain, cards):  # noqa: F811
    upgrade()
    for selection in (Selection(), Selection((date(2025, 6, 1), date(2025, 6, 30)), date(2026, 1, 1))):
        report = build_report([cards.monitor], selection)
        page = Page(to_bytes(report, ".html").decode())
        assert "not known" in page["model"]
        assert "outcomes proved" in page["guarantee"]
        assert page.row("Voided")[2].startswith("Batch")
    assert to_bytes(report, ".pdf").startswith(b"%PDF")
    assert to_bytes(report, ".xlsx").startswith(b"PK")
