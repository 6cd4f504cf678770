import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from reliax.cli import build_app
from reliax.config import load_monitor
from reliax.errors import ConfigError, FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.expectations import run_suite
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import file_source, list_sources
from reliax.onboarding.init import draft_monitor
from reliax.onboarding.tape import status_meaning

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


def book(count=2_000, rate=0.2):
    """Loans whose risk rises with `usage`, and every form of their score."""
    random = np.random.default_rng(0)
    usage = random.random(count).round(3)
    risk = 2 * rate * usage
    return pd.DataFrame(
        {
            "loan_id": [f"L{number}" for number in range(count)],
            "applied": "2023-01-15",
            "utilisation": usage,
            "bureau_score": random.integers(300, 850, count),
            "proba_0": 1 - risk,
            "proba_1": risk,
            "points": (800 - 300 * usage).round(),
            "grade": np.where(usage < 0.5, "A", "B"),
            "amount": 1_000,
            "bad": (random.random(count) < risk).astype(int),
        }
    )


def drafted(lender, frame, name="sample.csv", tape=None):
    sample = lender.file(frame.to_parquet() if name.endswith("parquet") else frame.to_csv(index=False), name)
    draft = draft_monitor(str(sample), lender.folder / "cards.yaml", tape_file=tape)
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


@pytest.mark.parametrize("labelled", [True, False])
def test_of_two_probabilities_the_one_of_default_is_the_score(lender, labelled):
    frame = (
        book().rename(columns={"proba_0": "prob_a", "proba_1": "prob_b"})
        if labelled
        else book().drop(columns="bad")
    )
    monitor, _, _ = drafted(lender, frame)
    assert (monitor.decisions.score, monitor.decisions.scale) == ("prob_b" if labelled else "proba_1", None)
    assert monitor.features.names == ("utilisation", "bureau_score", "points", "amount")


def test_a_lone_probability_that_falls_with_risk_is_doubted_and_not_refitted(lender):
    monitor, doubts, _ = drafted(lender, book().drop(columns=["proba_0", "points"]).eval("bad = 1 - bad"))
    assert (monitor.decisions.score, monitor.decisions.scale) == ("proba_1", None)
    assert "reversed?" in doubts


def test_points_are_the_score_and_not_a_ratio_or_a_bureaus_score(lender):
    monitor, doubts, _ = drafted(lender, book().drop(columns=["proba_0", "proba_1"]))
    feed = monitor.decisions
    assert (feed.score, feed.scale.fitted, feed.exposure) == ("points", True, "amount")
    assert monitor.features.names == ("utilisation", "bureau_score", "amount")
    assert "double_every" in doubts and "low-default" not in doubts


def test_grades_start_from_their_own_default_rates(lender):
    frame = book().drop(columns=["proba_0", "proba_1", "points"])
    monitor, _, _ = drafted(lender, frame)
    assert monitor.decisions.scale.grades == pytest.approx(
        dict(frame.groupby("grade")["bad"].mean()), abs=1e-3
    )


def test_a_tape_is_drafted_whole_and_shows_a_low_default_book(lender):
    loans = book(rate=0.03)
    first = pd.DataFrame(
        {"opened": "2023-01-20", "acct_no": loans["loan_id"], "period": "022023", "state": "Current"}
    )
    last = first.assign(period="012024", state=np.where(loans["bad"], "Written off", "Repaid"))
    tape = pd.concat([first.assign(branch_id=7), last]).assign(dpd=0)
    tape.iloc[0, 3] = "31-60 DPD"
    file = lender.file(tape.to_csv(index=False), "tapes/tape_202401.csv")
    monitor, doubts, _ = drafted(lender, loans.drop(columns=["bad", "proba_0", "proba_1"]), tape=str(file))
    feed = monitor.outcomes
    assert (feed.path, feed.id, feed.as_of) == ("tapes/tape_*.csv", "acct_no", "period")
    assert (feed.status, feed.days_past_due) == ("state", "dpd")
    assert feed.statuses == {"Current": 0, "31-60 DPD": 31, "Written off": "bad", "Repaid": "closed"}
    assert f"low-default book. Only {loans['bad'].mean():.1%} of loans went bad" in doubts
    rows = [row for rows in read_outcomes(monitor, file_source(file)) for row in rows.to_pylist()]
    assert len(rows) == len(tape) and not any(row["problem"] for row in rows)


def test_a_file_that_is_no_tape_is_refused_with_what_a_tape_needs(lender):
    with pytest.raises(FeedError, match=r"not a loan tape\. It needs"):
        drafted(lender, SAMPLE, tape=str(lender.file("id,balance\na,5\n", "tape.csv")))


@pytest.mark.parametrize(
    ("status", "meaning"),
    [
        ("Late (31-120 days)", 31),
        ("2 months behind", 60),
        ("3", 90),
        ("3+", 90),
        ("Bucket 2", 60),
        ("Bucket 1-29", 1),
        ("30", 30),
        ("In Grace Period", 0),
        ("CHARGED_OFF", "bad"),
        ("Does not meet the credit policy. Status:Fully Paid", "closed"),
        ("Not paid", None),
        ("Unpaid", None),
        ("Forbearance", None),
    ],
)
def test_a_status_is_guessed_only_where_its_words_say(status, meaning):
    assert status_meaning(status) == meaning


def test_several_bad_statuses_are_all_named(lender):
    statuses = ["Fully Paid"] * 6 + ["Charged Off", "Default", "Current", "Fully Paid"]
    monitor, _, sample = drafted(lender, SAMPLE.assign(loan_status=statuses * 4))
    assert "loan_status" not in monitor.features.names
    labels = read_calibration(monitor, file_source(sample))["label"].to_pylist()
    assert labels == ([0] * 6 + [1, 1, None, 0]) * 4


def test_an_id_and_a_far_code_are_found_by_their_values(lender):
    days = [365243 if number % 5 == 0 else -100 * number for number in range(40)]
    frame = SAMPLE.drop(columns=["ApplicationID", "note"])
    monitor, doubts, _ = drafted(lender, frame.assign(SK_ID_CURR=range(40), DAYS_ID_PUBLISH=days))
    assert (monitor.decisions.id, monitor.features.special) == ("SK_ID_CURR", {"DAYS_ID_PUBLISH": (365243,)})
    assert "365243" in doubts


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [
        ([23804, 23805], "sas"),
        ([45720, 45721], "serial"),
        (["Mar-25"] * 2, "%b-%y"),
        (["14/03/2025"] * 2, "%d/%m/%Y"),
    ],
)
def test_the_form_of_the_dates_is_written_down(lender, dates, date_format):
    monitor, _, sample = drafted(lender, SAMPLE.assign(decided_at=dates * 20))
    assert monitor.decisions.date_format == date_format
    assert f"{read_calibration(monitor, file_source(sample))['day'][0]}".startswith("2025-03")


def test_a_text_for_missing_is_drafted_for_its_own_column(lender):
    monitor, _, sample = drafted(
        lender, SAMPLE.assign(income=["None", "5", "NA", "7"] * 10, cover=["None", "NA", "Full", "Part"] * 10)
    )
    rows = read_calibration(monitor, file_source(sample))
    assert (rows["field:income"].null_count, rows["field:cover"].null_count) == (20, 0)


@pytest.mark.parametrize(
    "text",
    [
        "id|seller|at|pd|a|b|c|d|e\n" + "".join(f"{n}|Bank, N.A.|2025-03-04|0.1|||||\n" for n in range(9)),
        ",X1,X2,X3\nid,seller,at,pd\n" + "".join(f"{n},Bank,2025-03-04,0.1\n" for n in range(9)),
        "id;seller;at;pd\n" + "".join(f"{n};Bank;2025-03-04;0,1;\n" for n in range(9)),
    ],
    ids=["sparse", "two headers", "trailing separators"],
)
def test_the_header_is_found_with_no_names_to_go_by(lender, text):
    monitor = load_monitor(lender.file(draft_monitor(str(lender.file(text))).text, "cards.yaml"))
    assert (monitor.decisions.id, monitor.decisions.score, monitor.features.names) == (
        "id",
        "pd",
        ("seller",),
    )


def test_the_drafted_suite_passes_its_sample_and_warns_of_a_change_of_unit(lender):
    _, _, sample = drafted(lender, SAMPLE)
    file = lender.folder / "cards.yaml"
    monitor = load_monitor(lender.file(file.read_text().replace("# expectations", "expectations"), file.name))
    assert run_suite(monitor, [lender.rows(monitor, file_source(sample))]).notices == ()
    in_percent = lender.file(SAMPLE.assign(utilisation=50).to_csv(index=False))
    [notice] = run_suite(monitor, [lender.rows(monitor, file_source(in_percent))]).notices
    assert "utilisation: expected values to be between 0 and 1 (40 of 40 rows fail)" in notice
