import json
import shutil
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

SECTIONS = ["Summary", "Intended use", "Data and splits", "Features and exclusions", "Holdout performance"]
SECTIONS += ["Lift by decile", "Queue economics", "Calibration", "Global drivers", "Fairness audit"]
SECTIONS += ["Stability", "Limitations", "Configuration"]
AWKWARD = r"<b>x</b> | ![a](b.png) *y* $\z$ `q` &amp;"


def test_the_markdown_card_gives_the_runs_figures_and_a_configuration_that_repeats_it(
    reliax, train, settings
):
    settings["time"] = "month"
    del settings["protected"]
    result = json.loads(train("--json"))
    reliax("card", "--out", "my card.md")
    text = Path("my card.md").read_text()
    assert f"| AUC | {result['auc']:.3f} | {result['challenger']['auc']:.3f} |" in text
    assert "2025-09-28 to 2025-10-28" in text
    assert "Fairness was not audited" in text
    tokens = MarkdownIt().parse(text)
    images = [
        child.attrs["src"] for token in tokens for child in token.children or () if child.type == "image"
    ]
    assert sorted(images) == sorted(
        str(file).replace(" ", "%20") for file in Path("my card-charts").iterdir()
    )

    settings.clear()
    settings.update(yaml.safe_load(next(token.content for token in tokens if token.type == "code_block")))
    assert json.loads(train("--json")) == result


def test_the_html_card_shows_every_section_and_chart_and_keeps_names_as_text(reliax, train, loans, settings):
    if not shutil.which("chromium"):
        pytest.skip("install chromium")
    loans["region"] = loans.region.replace("B", AWKWARD)
    settings["features"]["income"]["reason"] = AWKWARD
    settings["description"] = f"{AWKWARD}\n\n## Heading\n```\n<script>"
    train()
    reliax("card", "--out", "card.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path("card.html").absolute().as_uri())
        assert page.locator("h2").all_inner_texts() == SECTIONS
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert page.locator("td").all_inner_texts().count(AWKWARD) == 2
        assert page.locator("main :is(b, script, a, em)").count() == 0
        page.set_viewport_size({"width": 390, "height": 800})
        boxes = [cell.bounding_box() for cell in page.locator("#summary + table td").all()]
        assert [box["x"] + box["width"] <= 390 for box in boxes] == [True] * 4
