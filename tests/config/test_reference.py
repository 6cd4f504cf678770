import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from reliax.cli import build_app

DOCS = Path(__file__).parents[2] / "docs"
MONITOR = """
name: cards
decisions: {path: decisions/*.csv, id: id, time: at, score: pd}
features: {numeric: [income], special: {income: [-9]}}
outcomes: {path: outcomes/*.csv, id: id, horizon: days, label: bad, bad_value: 2, score_horizon: 90}
policy: {coverage: 0.9}
"""


@pytest.mark.parametrize(
    ("command", "page"), [("schema", "monitor.schema.json"), ("schema --markdown", "monitor-file.md")]
)
def test_the_generated_pages_are_current(command, page):
    printed = CliRunner().invoke(build_app(), command).stdout
    assert printed == (DOCS / page).read_text("utf-8"), f"run: reliax {command} > docs/{page}"


def test_the_schema_accepts_a_monitor_and_refuses_a_misspelt_one():
    schema = json.loads(CliRunner().invoke(build_app(), "schema").stdout)
    jsonschema.validate(yaml.safe_load(MONITOR), schema)
    with pytest.raises(jsonschema.ValidationError, match="coverge"):
        jsonschema.validate(yaml.safe_load(MONITOR.replace("coverage", "coverge")), schema)
