"""The work-queue ranker."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reliax.cli.options import AsJson
from reliax.cli.terminal import console, print_json, print_table
from reliax.errors import ReliaxError

if TYPE_CHECKING:
    from reliax.ranker.evaluation import Performance
    from reliax.ranker.queue import Queue

commands = typer.Typer()
ranker = typer.Typer(help="Rank accounts for a team of limited capacity, with reasons.", no_args_is_help=True)
commands.add_typer(ranker, name="ranker")

_SHOWN_ACCOUNTS = 20
_MEASURES = {
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "ks": "KS",
    "top_decile_lift": "Top-decile lift",
    "brier": "Brier score",
    "ece": "Calibration error",
    "ece_uncalibrated": "  before calibration",
}

Data = Annotated[Path, typer.Option(metavar="FILE", help="The accounts, as CSV, Parquet or JSON Lines.")]
Which = Annotated[
    str | None,
    typer.Option(
        "--ranker", metavar="NAME|ID", help="Needed where there are several. A name means its latest."
    ),
]


@ranker.command()
def train(
    data: Data,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="Built in: card-statements.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.yaml", help="For any other table.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Fixes the split and the sampling.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train a champion and a challenger on accounts with known outcomes, and store them."""
    from reliax.config.loading import load_settings
    from reliax.config.ranker import RECIPES, RankerConfig

    if (recipe is None) == (config is None):
        raise ReliaxError("give either --recipe card-statements or --config FILE.yaml")
    if recipe is not None and recipe not in RECIPES:
        raise ReliaxError(f"--recipe is {recipe!r}, and must be one of: {', '.join(RECIPES)}")

    from reliax.ranker.accounts import recipe_for_file
    from reliax.ranker.training import train

    settings = load_settings(config, RankerConfig) if config else recipe_for_file(RECIPES[str(recipe)], data)
    stored = train(settings, data, seed)
    evaluation = stored.evaluation
    champion, challenger = _measures(evaluation.champion), _measures(evaluation.challenger)
    rows = {part: getattr(evaluation, part).rows for part in ("training", "calibration", "holdout")}
    if as_json:
        about = {"ranker_id": stored.id, "name": settings.name, "seed": seed}
        sizes = {"rows": rows, "unlabelled_rows": evaluation.unlabelled_rows}
        capacity = {"share": stored.ranker.capacity_share} | asdict(evaluation.champion.chosen_capacity)
        print_json(about | champion | {"challenger": challenger, "capacity": capacity} | sizes)
        return
    console.print(f"Stored the ranker {settings.name} as {stored.id}.")
    split = "out-of-time" if settings.time else "stratified"
    console.print(f"Rows ({split}): " + ", ".join(f"{count:,} {part}" for part, count in rows.items()) + ".")
    if evaluation.unlabelled_rows:
        console.print(f"Left out {evaluation.unlabelled_rows:,} rows with no outcome.")
    print_table(
        ("On the holdout", "Champion (LightGBM)", "Challenger (logistic)"),
        ((title, f"{champion[key]:.3f}", f"{challenger[key]:.3f}") for key, title in _MEASURES.items()),
    )
    console.print(f"Next: reliax ranker card --ranker {stored.id}")


@ranker.command()
def queue(
    data: Data,
    capacity: Annotated[
        int | None,
        typer.Option(min=1, help="How many accounts the team can work. Unset: the share chosen in training."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as .csv or .parquet.")] = None,
    which: Which = None,
    as_json: AsJson = False,
) -> None:
    """List the riskiest accounts with their reasons, and the expected value at each capacity."""
    from reliax.ranker.queue import queue_file
    from reliax.ranker.store import load_ranker

    stored = load_ranker(which)
    queued = queue_file(stored.ranker, data, capacity, out)
    ranked, size = len(queued.expected_values) - 1, len(queued.accounts)
    best = int(queued.expected_values.argmax())
    if as_json:
        values = _values(queued, {size, best, *(round(ranked * percent / 100) for percent in range(101))})
        about = {"ranker_id": stored.id, "accounts": ranked, "capacity": size, "best_capacity": best}
        curve = [{"capacity": each, "expected_value": value} for each, value in values.items()]
        print_json(about | {"expected_values": curve, "queue": queued.accounts.to_pylist()})
        return
    console.print(f"Queued {size:,} of {ranked:,} accounts with {stored.ranker.config.name} ({stored.id}).")
    print_table(
        ("Rank", "Account", "Probability", "Decile", "Reasons"),
        map(_account_line, queued.accounts[:_SHOWN_ACCOUNTS].to_pylist()),
    )
    notes = {best: "the most value", size: "this queue"} if best != size else {size: "this queue, the best"}
    values = _values(queued, {*notes, *(round(ranked * each) for each in (0.01, 0.05, 0.1, 0.2, 0.5, 1))})
    print_table(
        ("Capacity", "Expected value", ""),
        ((f"{each:,}", f"{value:,.0f}", notes.get(each)) for each, value in values.items()),
    )
    if out:
        console.print(f"Wrote {out}.")
    elif size > _SHOWN_ACCOUNTS:
        console.print(f"Those are the first {_SHOWN_ACCOUNTS}. For all of them, add --out queue.csv.")


@ranker.command()
def card(
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An .html or .md file; may be repeated. Unset: one of each."),
    ] = None,
    which: Which = None,
) -> None:
    """Write the model card of a trained ranker."""
    from reliax.ranker.model_card import write_card
    from reliax.ranker.store import load_ranker

    stored = load_ranker(which)
    files = out or [Path(f"model-card-{stored.id}.{suffix}") for suffix in ("html", "md")]
    write_card(stored, files)
    console.print(f"Wrote {' and '.join(map(str, files))}.")


def _measures(performance: "Performance") -> dict[str, float]:
    return {key: getattr(performance, key) for key in _MEASURES}


def _values(queued: "Queue", capacities: set[int]) -> dict[int, float]:
    return {each: float(queued.expected_values[each]) for each in sorted(capacities)}


def _account_line(account: dict[str, Any]) -> tuple[object, ...]:
    reasons = [text for key, text in account.items() if key.startswith("reason_") and isinstance(text, str)]
    probability = f"{account['probability']:.1%}"
    # An id is the lender's text, and must not send control codes to the terminal.
    name = "".join(each if each.isprintable() else " " for each in str(account["account_id"]))
    return account["rank"], name, probability, account["decile"], "; ".join(reasons) or "None raises its risk"
