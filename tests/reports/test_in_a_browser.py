import io

import pytest
from pypdf import PdfReader

from reliax.reports.build import write_report
from tests.reports.pages import FIELD, FORMULA, SCRIPT


@pytest.fixture
def opened(browser, eventful, tmp_path):
    """The file on a laptop with no network, with all that the browser fetched or complained of."""
    write_report(eventful.monitor, tmp_path / "cards.html")
    with browser.new_context(offline=True, viewport={"width": 1366, "height": 700}) as context:
        page = context.new_page()
        page.noticed = []
        page.on("request", lambda request: page.noticed.append(request.url))
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda message: page.noticed.append(str(message)))
        page.goto((tmp_path / "cards.html").as_uri())
        yield page


def test_the_file_needs_nothing_else_and_its_first_screen_gives_the_answer(opened):
    assert opened.noticed == [opened.url]
    tiles = opened.locator(".tiles").first.bounding_box()
    assert tiles["y"] + tiles["height"] < 700
    assert opened.locator("#guarantee h2").inner_text() == "The guarantee is suspended"
    # The security policy admits the style sheet.
    assert opened.evaluate("getComputedStyle(document.querySelector('.tiles')).display") == "grid"


def test_a_field_opens_with_a_click_and_its_names_are_text(opened):
    field = opened.locator("details", has_text=f"Bins of {FIELD}").first
    name = field.get_by_text(SCRIPT, exact=True).first
    assert not name.is_visible()
    field.locator("summary").click()
    assert name.is_visible()
    with opened.expect_download() as download:
        opened.get_by_text("Every field's bins").click()
    assert f",'{FORMULA}," in download.value.path().read_text()


def test_the_security_policy_would_stop_a_script_that_got_in(opened, tmp_path):
    file = tmp_path / "cards.html"
    file.write_text(file.read_text().replace("</main>", "<script>document.title = 'ran'</script></main>"))
    opened.reload()
    assert opened.title() == "cards: suspended · Reliax"
    assert any("Content Security Policy" in message for message in opened.noticed)


@pytest.mark.parametrize("width", [390, 1024, 1920])
def test_the_page_never_scrolls_sideways(opened, width):
    opened.set_viewport_size({"width": width, "height": 800})
    assert opened.evaluate("document.documentElement.scrollWidth") <= width


def test_on_a_phone_every_chart_is_whole_and_no_word_is_broken(opened):
    opened.set_viewport_size({"width": 320, "height": 800})  # what Airflow's frame leaves of 390
    for chart in opened.locator("figure svg:visible").all():
        box = chart.bounding_box()
        assert box["x"] + box["width"] <= 320
    assert opened.locator("#events summary", has_text="Drift ALARM").first.bounding_box()["height"] < 50


def test_a_printed_page_folds_nothing_away_and_its_type_is_legible(opened):
    pages = PdfReader(io.BytesIO(opened.pdf(format="A4"))).pages
    sizes = []

    def note(text, transform, matrix, font, size):
        sizes.extend([size * abs(matrix[3] * transform[3])] * bool(text.strip()))

    printed = " ".join(" ".join(page.extract_text(visitor_text=note) for page in pages).split())
    assert "Chance alone could give" in printed
    assert "every decision is routed BLOCK: a person" in printed
    assert min(sizes) >= 8
