"""The manual's links lead somewhere, and its guide works as it is written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from reliax.cli import build_app
from tests.lender import query

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    assert {ROOT / path for path, _ in links(PAGES[0])} >= set(PAGES[2:])


def test_the_guide_to_your_own_model_works_on_german_credit(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data_dir / "german.data", tmp_path)
    guide, monitor = (ROOT / "docs" / "your-own-model.md").read_text(), tmp_path / "german.yaml"
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True)
        for line in block.splitlines():
            if language == "yaml":
                monitor.write_text(re.sub(f"{line.split(':')[0]}:.*", line, monitor.read_text()))
            elif language == "sh":
                result = CliRunner().invoke(build_app(), shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, line

    assert query("SELECT horizon_days, due, arrived, verdict FROM outcome_checks") == [(90, 200, 200, "held")]
    assert (tmp_path / "german.html").exists()
