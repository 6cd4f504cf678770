import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from reliax.config.ranker import RECIPES
from reliax.ranker.accounts import read_history, recipe_for_file
from reliax.ranker.queue import build_queue
from reliax.ranker.training import train

RECIPE = RECIPES["card-statements"]
GERMAN_CONFIG = Path(__file__).parents[2] / "include/rankers/german-credit.yaml"


@pytest.fixture(scope="module")
def runs(data_dir, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path_factory.mktemp('ranker')}/warehouse.db")
        return [train(RECIPE, data_dir / "taiwan.csv", seed) for seed in range(5)]


@pytest.fixture(scope="module")
def history(data_dir):
    return read_history(RECIPE, data_dir / "taiwan.csv")


def test_taiwan_reaches_the_published_accuracy_over_five_seeds(runs):
    champions = pd.DataFrame([vars(run.evaluation.champion) for run in runs])
    assert champions.auc.mean() >= 0.775
    assert champions.top_decile_lift.mean() >= 3.0
    assert champions.ece.mean() <= 0.02


def test_the_reported_figures_are_those_of_rows_that_were_never_fitted(runs, history):
    run = runs[0]
    unseen = ~run.fitted_rows.has_ids(history.ids)
    scores, labels = run.ranker.score(history.accounts.filter(unseen)), history.labels[unseen]
    champion = run.evaluation.champion
    # Accounts with one score share their defaults.
    ordered = pd.Series(labels).groupby(scores.raw).transform("mean").to_numpy()[np.argsort(-scores.raw)]
    assert (run.evaluation.training.rows, run.evaluation.calibration.rows, len(labels)) == (
        19_500,
        4_500,
        6_000,
    )
    assert champion.auc == pytest.approx(roc_auc_score(labels, scores.raw))
    assert champion.pr_auc == pytest.approx(average_precision_score(labels, scores.raw))
    assert champion.brier == pytest.approx(brier_score_loss(labels, scores.probability))
    assert champion.top_decile_lift == pytest.approx(ordered[:600].mean() / labels.mean())
    assert champion.capacities[20].value == pytest.approx(ordered[:1200].sum() * 400 - 1200 * 60)
    assert np.bincount(run.ranker.deciles(scores.raw))[1:] == pytest.approx(600, abs=60)


def test_shap_values_add_up_to_the_raw_score_in_both_models(runs, history):
    ranker = runs[0].ranker
    matrix = ranker.design.matrix(history.accounts[:2000])
    rival = ranker.challenger
    log_odds = (matrix - rival.means) / rival.scales @ rival.coefficients + rival.intercept
    for model, raw in (
        (ranker.champion, ranker.champion.booster.predict(matrix, raw_score=True)),
        (rival, log_odds),
    ):
        shap = model.shap(matrix)
        assert np.abs(model.intercept + shap.sum(axis=1) - raw).max() < 1e-9


def test_the_monotone_constraints_hold_on_perturbed_rows(runs, history):
    ranker, random = runs[0].ranker, np.random.default_rng(0)
    matrix = ranker.design.matrix(history.accounts[:2000])
    before = ranker.champion.raw_scores(matrix)
    names = [each.name for each in ranker.design.encodings]
    rising = ["status, latest month", "status, month before", "late months", "late months in a row"]
    rising += ["worst status", "use of limit, latest month", "months with a bill unpaid"]
    for name, sign in (dict.fromkeys(rising, 1) | {"share of bill paid, mean": -1}).items():
        perturbed, column = matrix.copy(), names.index(name)
        step = random.normal(0, 2 * matrix[:, column].std(), len(matrix))
        perturbed[:, column] += step
        change = (ranker.champion.raw_scores(perturbed) - before) * np.sign(step) * sign
        assert change.min() >= 0, name
        assert change.max() > 0, name


def test_reasons_are_the_groups_that_raise_an_accounts_risk_most(runs, history):
    ranker, accounts = runs[0].ranker, history.accounts[:400]
    queue = build_queue(ranker, accounts, pa.array(range(400)), ranker.score(accounts), capacity=400)
    shap = ranker.champion.booster.predict(ranker.design.matrix(accounts), pred_contrib=True, num_threads=1)
    groups = (
        pd.DataFrame(shap[:, :-1].T).groupby([each.feature.reason for each in ranker.design.encodings]).sum()
    )
    features = [each.feature for each in ranker.design.encodings]
    group_of, counts = {each.unless.say: each.reason for each in features if each.unless}, set()
    for account in queue.accounts.to_pylist():
        raising = groups[account["account_id"]].loc[lambda totals: totals > 0].nlargest(4)
        named = [group_of.get(account[f"reason_{n}"], account[f"reason_{n}"]) for n in (1, 2, 3, 4)]
        assert named == [*raising.index, *[None] * 4][:4]
        counts.add(len(raising))
    assert counts == {0, 1, 2, 3, 4}


def test_the_words_of_a_reason_are_true_of_the_account(runs, history):
    ranker, accounts = runs[0].ranker, history.accounts[:3000]
    queue = build_queue(ranker, accounts, pa.array(range(3000)), ranker.score(accounts), capacity=1500)
    queued = accounts.take(queue.rows).to_pandas()
    reasons = queue.accounts.select([f"reason_{n}" for n in (1, 2, 3, 4)]).to_pandas()
    late_months = (queued.filter(regex=r"^PAY_\d") > 0).sum(axis=1)
    facts = {
        "Growing balance": queued.BILL_AMT1 > queued.BILL_AMT6,
        "Flat or falling balance": queued.BILL_AMT1 <= queued.BILL_AMT6,
        "High use of the limit": queued.filter(like="BILL").max(axis=1) > queued.LIMIT_BAL / 2,
        "Latest payment overdue": queued.PAY_0 > 0,
        "Repeated lateness": late_months > 1,
        "One late month": late_months == 1,
    }
    for reason, fact in facts.items():
        assert set(fact[(reasons == reason).any(axis=1)]) == {True}, reason


def test_the_recipe_reads_the_publishers_spelling(reliax, data_dir):
    lines = (data_dir / "taiwan.csv").read_text().splitlines()[:1500]
    title = ",".join(["", *(f"X{number}" for number in range(1, 24)), "Y"])
    Path("saved.csv").write_text("\n".join([title, lines[0].replace(".", " "), *lines[1:], ""]))
    result = json.loads(reliax("train", "--data", "saved.csv", "--recipe", "card-statements", "--json"))
    assert result["auc"] > 0.6
    assert result.keys() >= {"top_decile_lift", "ece"}
    assert list(recipe_for_file(RECIPE, Path("saved.csv")).protected) == [
        "sex",
        "age",
        "education",
        "marriage",
    ]


def test_german_credit_trains_by_configuration_alone(reliax, data_dir):
    result = json.loads(
        reliax("train", "--data", data_dir / "german.data", "--config", GERMAN_CONFIG, "--json")
    )
    assert result["rows"] == {"training": 650, "calibration": 150, "holdout": 200}
    assert result["auc"] > 0.68
    assert "Checking account status" in reliax("queue", "--data", data_dir / "german.data", "--capacity", 5)
