import pytest

from reliax.config import load_monitor
from reliax.errors import ConfigError

SMALLEST = """\
name: cards
decisions: {path: decisions/*.csv, id: id, time: at, score: pd}
features: {numeric: [income]}
"""
OUTCOMES = "outcomes: {path: o.csv, id: id, horizon: days, label: bad, score_horizon: 365}\n"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cards.yaml").write_text(text, encoding)
    return load_monitor(tmp_path / "cards.yaml")


def test_the_defaults_observe_at_95_percent_under_the_set_rule(tmp_path):
    monitor = load(tmp_path, SMALLEST + OUTCOMES)
    assert (monitor.policy.mode, monitor.policy.coverage, monitor.policy.rule) == ("observe", 0.95, "set")
    assert (monitor.outcomes.horizons, monitor.timezone.key) == ((30, 60, 90), "UTC")


def test_column_names_stay_as_they_were_typed(tmp_path):
    monitor = load(tmp_path, SMALLEST.replace("[income]", "[no, on, 007, 1e3, 2025-01-01]"))
    assert monitor.features.numeric == ("no", "on", "007", "1e3", "2025-01-01")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(tmp_path, encoding):
    assert load(tmp_path, SMALLEST.replace("\n", "\r\n"), encoding).name == "cards"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (SMALLEST + "policy: {covrage: 0.9}", "`policy.covrage` is not a setting"),
        (SMALLEST + "policy: {coverage: 95}", "`policy.coverage` is '95'"),
        (SMALLEST + "policy: {mode: block}", "'observe' or 'gate'"),
        (SMALLEST + "policy: {rule: zones}", "needs `margin` and `loss`"),
        (SMALLEST + "policy: {mode: gate}", "needs `outcomes`"),
        (SMALLEST + "policy: {per_group: sex}", "`policy.per_group`"),
        (SMALLEST + OUTCOMES + "policy: {mode: gate}", "`decisions.decision`"),
        (SMALLEST + OUTCOMES + "policy: {rule: bracket, margin: 1, loss: 9}", "`outcomes.score_horizon`"),
        (SMALLEST + OUTCOMES.replace(", score_horizon: 365", ""), "`outcomes.score_horizon` is required"),
        (SMALLEST + "timezone: Mars/Olympus", "`timezone`"),
        (SMALLEST + "name: loans", "`name` is set twice"),
        (SMALLEST.replace("cards", "my cards"), "`name` is not in the right form; an example is cards_uk"),
        (SMALLEST + "alerts: {link: airflow}", "an example is https://airflow.example.com"),
        (SMALLEST.replace("[income]", "income"), "`features.numeric` should be a list"),
        (SMALLEST.replace("[income]", "[income, income]"), "listed twice"),
        (SMALLEST.replace("[income]", "[income"), "not valid YAML"),
        ("", "holds no settings"),
    ],
)
def test_a_mistake_gets_one_message_that_names_the_file_and_the_setting(tmp_path, text, named):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert "cards.yaml" in str(raised.value)
    assert named in str(raised.value)
    assert "\n" not in str(raised.value)
