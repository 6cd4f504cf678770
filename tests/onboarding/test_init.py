import pandas as pd
import pytest
from typer.testing import CliRunner

from reliax.cli import build_app
from reliax.config import load_monitor
from reliax.errors import ConfigError, FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source, list_sources
from reliax.onboarding.init import draft_monitor

SAMPLE = pd.DataFrame(
    {
        "ApplicationID": [f"{number:04}" for number in range(40)],
        "date_of_birth": "1980-01-01",
        "decided_at": "2025-03-04 10:00",
        "utilisation": [0.5, 0.25] * 20,
        "pd": [0.1, 0.2] * 20,
        "result": ["Approved", "Declined"] * 20,
        "income": ["1,200.50", "NA", "900", "30"] * 10,
        "branch": ["01", "02"] * 20,
        "no: #1\n'x'": ["a", "b"] * 20,
        "null": range(40),
        "sex": ["F", "M"] * 20,
        "note": [f"note {number}" for number in range(40)],
    }
)


def drafted(lender, frame, name="sample.csv"):
    sample = lender.file(frame.to_parquet() if name.endswith("parquet") else frame.to_csv(index=False), name)
    draft = draft_monitor(str(sample), lender.folder / "cards.yaml")
    return load_monitor(lender.folder / "cards.yaml"), "\n".join(draft.doubts), sample


@pytest.mark.parametrize("name", ["sample.csv", "sample.parquet"])
def test_the_draft_loads_and_reads_its_own_sample(lender, name):
    monitor, doubts, sample = drafted(lender, SAMPLE.assign(bad=[0, 1] * 20), name)
    feed = monitor.decisions
    assert (feed.id, feed.time, feed.score, feed.decision) == ("ApplicationID", "decided_at", "pd", "result")
    assert monitor.features.numeric == ("utilisation", "income", "null")
    assert monitor.features.categorical == ("branch", "no: #1\n'x'")
    assert monitor.audit == ("sex",)
    assert "'date_of_birth', 'note'" in doubts and "score_horizon" in doubts
    assert read_calibration(monitor, file_source(sample))["label"].to_pylist() == [0, 1] * 20


def test_a_sample_with_no_label_is_taken_for_a_day_of_the_feed(lender):
    monitor, doubts, _ = drafted(lender, SAMPLE, "feed/cards_2025-03-04.csv")
    lender.file("", "feed/cards_2025-03-05.csv")
    assert monitor.outcomes is None and "No label" in doubts
    assert len(list_sources(monitor, monitor.decisions)) == 2


def test_the_draft_says_what_it_could_not_tell(lender):
    frame = SAMPLE.assign(decided_at="03/04/2025", pd_v2=0.3, target=[1, 2] * 20, null=[-9, *range(39)])
    monitor, doubts, _ = drafted(lender, frame)
    assert (monitor.decisions.date_format, monitor.outcomes.bad_value) == (None, ())
    for doubt in ("decisions.date_format", "could also be 'pd_v2'", "outcomes.bad_value", "features.special"):
        assert doubt in doubts


def test_the_draft_is_printed_and_never_overwrites(lender):
    _, _, sample = drafted(lender, SAMPLE)
    printed = CliRunner().invoke(build_app(), ["init", str(sample)]).stdout
    assert load_monitor(lender.file(printed, "printed.yaml")).decisions.score == "pd"
    with pytest.raises(ConfigError, match="already exists"):
        draft_monitor(str(sample), lender.file("mine", "cards.yaml"))
    assert (lender.folder / "cards.yaml").read_text() == "mine"


def test_taiwan_is_drafted_with_the_columns_that_it_lacks_named(lender, data_dir):
    draft = draft_monitor(str(data_dir / "taiwan.csv"), lender.folder / "taiwan.yaml")
    monitor = load_monitor(lender.folder / "taiwan.yaml")
    assert (monitor.decisions.id, monitor.outcomes.label) == ("ID", "default.payment.next.month")
    assert len(monitor.features.names) == 20 and monitor.audit == ("SEX", "MARRIAGE")
    assert [doubt.split(":")[0] for doubt in draft.doubts if "No column" in doubt] == [
        "decisions.time",
        "decisions.score",
    ]


def test_german_credit_is_refused_with_what_to_do(data_dir):
    with pytest.raises(FeedError, match=r"no header.*Add a first line that names the 21 columns"):
        draft_monitor(str(data_dir / "german.data"))
