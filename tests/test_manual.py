"""The manual's links, commands and tables are real."""

import re
from pathlib import Path

import typer

from reliax.cli import build_app
from reliax.reports.data_dictionary import data_dictionary
from reliax.warehouse.schema import full_schema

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


def test_every_command_and_option_that_the_manual_shows_exists():
    root = typer.main.get_command(build_app())
    for page in [PAGES[0], *PAGES[2:]]:
        for line in re.findall(r"(?:^|`|\$ )reliax ([a-z][^`#\n]*)", page.read_text(), re.MULTILINE):
            command, words = root, line.split()
            while words and hasattr(command, "commands"):
                assert words[0] in command.commands, f"{page.name}: reliax {line}"
                command = command.commands[words.pop(0)]
            known = {name for option in command.params for name in option.opts + option.secondary_opts}
            assert set(re.findall(r"--[a-z-]+", line)) <= known, f"{page.name}: reliax {line}"


def test_the_data_dictionary_names_every_table_and_every_column_has_a_meaning():
    page = data_dictionary()
    for name, table in full_schema().tables.items():
        assert f"### {name}\n" in page or f"- `{name}`: {table.info['doc']}" in page
        assert all(column.doc for column in table.c), name
