import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

from reliax.errors import ReliaxError
from reliax.ranker import store
from reliax.ranker.store import load_ranker
from reliax.warehouse.database import reading


def trained_id(train, *options, **arguments):
    return json.loads(train("--json", *options, **arguments))["ranker_id"]


def test_the_same_rows_in_any_order_are_stored_once_and_a_name_means_its_last_run(
    each_database, train, loans
):
    first = trained_id(train)
    assert trained_id(train, data=loans.sort_values("bad")) == first
    second = trained_id(train, "--seed", 1)
    assert second != first
    assert (load_ranker("loans").id, load_ranker(first).id) == (second, first)
    assert trained_id(train) == load_ranker().id == first
    with reading() as connection:
        runs = connection.scalars(sa.text("SELECT ranker_id FROM ranker_runs ORDER BY run_id")).all()
        models = connection.scalars(sa.text("SELECT model FROM rankers")).all()
    assert runs == [first, second, first]
    assert [json.loads(model)["champion"]["text"][:4] for model in models] == ["tree", "tree"]


def test_an_altered_ranker_is_not_used(train, monkeypatch):
    train()
    stored = store._content

    def altered(*arguments):
        content = stored(*arguments)
        return content | {"model": content["model"].replace("In arrears", "Other")}

    monkeypatch.setattr(store, "_content", altered)
    with pytest.raises(ReliaxError, match="was altered"):
        load_ranker()


def test_a_time_column_holds_out_the_latest_rows(train, loans, settings):
    settings["time"] = "month"
    train()
    stored = load_ranker()
    holdout = stored.evaluation.holdout
    assert (str(holdout.first_day), str(holdout.last_day), holdout.rows) == ("2025-09-28", "2025-10-28", 400)
    earlier = (loans.month < "2025-09").to_numpy()
    assert (stored.fitted_rows.has_ids(pa.array(loans.account)) == earlier).all()
    seen = stored.fitted_rows.has_inputs(pa.table(loans))
    inputs = pd.MultiIndex.from_frame(loans[["arrears", "income", "product"]])
    assert (seen == inputs.isin(inputs[earlier])).all()


def test_rows_with_no_outcome_are_left_out_and_counted(train, loans):
    loans["bad"] = loans.bad.where(loans.index >= 300)
    result = json.loads(train("--json"))
    assert (result["unlabelled_rows"], sum(result["rows"].values())) == (300, 1700)


def test_a_placeholder_at_the_edge_of_floating_point_does_not_break_training(train, loans):
    loans.loc[::100, "income"] = 1.7e308
    assert json.loads(train("--json"))["auc"] > 0.7


def test_the_proxy_screen_finds_the_feature_that_carries_an_attribute(train):
    train()
    screen = load_ranker().evaluation.fairness["region"].proxies
    assert (screen.most_reached, screen.least_reached) == ("B", "A")
    assert np.subtract(screen.most_reached_shap, screen.least_reached_shap).argmax() == 0


def test_bands_and_codes_group_an_attribute(train, loans, settings):
    loans["years"] = np.resize([24, 25, 39, 40, np.nan], 2000)
    loans["code"] = np.resize(["1", "2", "3", "9", ""], 2000)
    settings["time"] = "month"
    settings["protected"] = {"years": {"bands": [25, 40]}, "code": {"codes": {1: "a", 2: "b", 3: "a"}}}
    loans["month"] = np.sort(loans.month)
    train()
    found = {
        name: {each.group: each.accounts for each in audit.slices}
        for name, audit in load_ranker().evaluation.fairness.items()
    }
    assert found["years"] == {"under 25": 80, "25 to under 40": 160, "40 and over": 80, "not given": 80}
    assert found["code"] == {"a": 160, "b": 80, "other": 80, "not given": 80}


@pytest.mark.parametrize(
    ("feature", "more", "message"),
    [
        ("region", {}, "it is the protected attribute 'region'"),
        ("area", {"column": " REGION"}, "it is the protected attribute 'region'"),
        ("ApplicantGender", {}, "names a protected attribute"),
        ("x1", {"column": "AGE"}, "names a protected attribute"),
        ("date_of_birth", {}, "names a protected attribute"),
        ("bad", {}, "it is `label`"),
        ("account_age", {}, "has no column 'account_age'"),
    ],
)
def test_a_feature_that_must_not_or_cannot_be_used_is_refused(train, settings, feature, more, message):
    settings["features"][feature] = {"reason": "Any"} | more
    assert message in train(fails=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bad": 0}, "too few outcomes in 'bad'"),
        ({"bad": None}, "no row has an outcome"),
        ({"bad": np.resize([1, 2], 2000)}, "set `bad_value`"),
        ({"income": None}, "'income' has no value"),
        ({"income": "plenty"}, "'income'"),
        ({"account": None}, "'account'"),
        ({"region": np.arange(2000)}, "pool them with `codes` or `bands`"),
        ({"income": 1, "arrears": 1, "product": "card"}, "no way to tell"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(train, loans, changes, message):
    assert message in train(data=loans.assign(**changes), fails=True)


def test_the_queue_holds_the_riskiest_accounts_and_their_expected_value(reliax, train, loans):
    train()
    loans[["account", "product", "income", "arrears"]].sample(frac=1, random_state=0).to_parquet(
        "today.parquet"
    )
    result = json.loads(reliax("queue", "--data", "today.parquet", "--capacity", 50, "--json"))
    scores = load_ranker().ranker.score(pa.table(loans))
    expected = loans.assign(raw=scores.raw, p=scores.probability)
    expected = expected.sort_values(["raw", "account"], ascending=[False, True])
    values = (expected.p * 4000 * 0.1 - 60).cumsum().tolist()
    queue = pd.DataFrame(result["queue"])
    assert queue.account_id.tolist() == expected.account[:50].tolist()
    assert queue.queue_value.tolist() == pytest.approx(values[:50])
    assert set(queue.decile) == {1}
    assert result["best_capacity"] == (expected.p > 0.15).sum()
    assert result["expected_values"][-1] == {"capacity": 2000, "expected_value": pytest.approx(values[-1])}


def test_gaps_and_new_categories_are_queued_and_a_reason_admits_a_missing_value(reliax, train, loans):
    loans.loc[(loans.bad == 1) & (loans.index % 2 == 0), "income"] = np.nan
    train()
    today = {
        "account": ["=1+1", "007"],
        "arrears": [None, 0],
        "income": [None, 5000],
        "product": ["new", "card"],
    }
    pd.DataFrame(today).to_csv("today.csv", index=False)
    assert "Queued 2 of 2" in reliax("queue", "--data", "today.csv", "--capacity", 9, "--out", "queue.csv")
    queue = pd.read_csv("queue.csv", dtype=str)
    assert queue.account_id.tolist() == ["'=1+1", "007"]
    assert queue.reason_1[0] == "Low income (value missing)"
    assert pd.isna(queue.reason_1[1])


def test_where_no_account_pays_its_way_the_queue_is_empty(reliax, train, settings):
    settings["economics"] = {"cost": 500}
    train()
    assert "Queued 0 of 2,000" in reliax("queue", "--data", "loans.csv", "--out", "queue.csv")
    assert pd.read_csv("queue.csv").empty


def test_mistakes_in_a_command_get_one_clear_message(reliax, train, loans, settings):
    assert "train one with" in reliax("card", fails=True)
    assert "either --recipe" in reliax("train", "--data", "loans.csv", fails=True)
    train()
    assert "would overwrite" in reliax("queue", "--data", "loans.csv", "--out", "./loans.csv", fails=True)
    assert "no ranker has the name or id 'x'" in reliax("card", "--ranker", "x", fails=True)
    assert ".html or .md" in reliax("card", "--out", "card.pdf", fails=True)
    pd.concat([loans, loans[:3]]).to_csv("twice.csv")
    assert "3 rows repeat an id" in reliax("queue", "--data", "twice.csv", fails=True)
    loans.assign(arrears=None).to_csv("lost.csv")
    assert "no account has a value in 'arrears'" in reliax("queue", "--data", "lost.csv", fails=True)
    settings["name"] = "other"
    train()
    assert "--ranker: loans, other" in reliax("card", fails=True)
