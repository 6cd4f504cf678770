"""What Airflow shows to the person on call, and to the approver, as Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from reliax.config import Monitor

if TYPE_CHECKING:
    from reliax.recalibration.messages import ApprovalRequest

_HARMLESS = re.compile(r"(?!.*(www\.|://))[A-Za-z0-9 ,.:;%()'/+=–−-]*", re.IGNORECASE)

PURPOSES = {
    "score": "Daily: validates new decisions, advances the drift test and writes the evidence.",
    "drift": "Weekly: says which fields moved, and sends the digest.",
    "outcomes": "Daily: loads outcomes, then tests their arrival and the guarantee.",
    "recalibrate": "On new outcomes or a suspension: fits a candidate, gates it and waits for a person.",
}

TASKS = {
    "wait_for_file": "Waits for the file that says the day is complete. A run for named days does not wait.",
    "split": "Cuts each large day of the run into shards, for workers to measure side by side.",
    "measure": "Measures one shard. It is skipped when no day is large. If it fails, `score` does its work.",
    "score": "Scores the run's days, and first any that were missed. A refused feed fails it with no retry.",
    "ask_for_bundle": "Starts the recalibrate DAG while a bundle is suspended, and is otherwise skipped.",
    "apply_retention": "Removes stored inputs that are older than `retention_days`. The records stay.",
    "wait_for_scoring": "Waits up to a day for the week to be scored. A manual run does not wait.",
    "check_week": "Computes PSI for the seven days that end with the run's day, and writes the digest. "
    "Weeks that were missed go first.",
    "check_outcomes": "Loads new outcomes, and checks arrival, the claims and the model's health.",
    "issue_pack": "Writes the committee pack of the last period, once, when `report` says that it is due.",
    "announce": "Starts the recalibrate DAG. It is skipped when there is nothing new for it.",
    "fit_candidate": "Fits and gates a candidate. If it proposes none, its log says what is missing.",
    "approval": "Waits under Required Actions and records the answer. It is skipped when no candidate waits.",
    "deliver": "Sends pending alerts, whatever happened before it. What it cannot send stays pending. "
    "It also sends the monitor's state to Airflow's metrics.",
    "publish": "Brings the Delta tables at `publish.to` up to date.",
    "deliver_decision": "Sends word of the approval, rejection or lapse.",
    "no_task_failed": "Turns the run red if any task failed. Look at the red task before it.",
    "report": "Fails with the reason why the file cannot be loaded, and raises an alert.",
}

_IF_RED = {
    "score": "- **`score` is red.** Its log names the file, column or setting. Those decisions have no route "
    "yet. Have the file mended and clear the task, or leave it to the next run.",
    "drift": "- **`wait_for_scoring` is red.** The score DAG is failing or paused. Mend that, then clear "
    "this task.\n- **`check_week` is red.** The digest is missing. Routes and the daily drift alarm do not "
    "depend on it.",
    "outcomes": "- **`check_outcomes` is red.** Its log names the file, column or setting. Scoring goes on, "
    "but a breach would go unseen. Have the feed mended and clear the task.",
    "recalibrate": "- **`fit_candidate` is red.** The active bundle stays. A candidate that fails a gate "
    "leaves the task green.\n- **`approval` is waiting.** An approver answers under Required Actions. "
    "Marking the task as a success approves nothing.\n- **`approval` is red.** The answer was not recorded, "
    "and the log says why. Clear the task to ask again.",
}


def runbook(monitor: Monitor, kind: str) -> str:
    return f"""{PURPOSES[kind]}

The monitor file is {code(monitor.file)}, and its days are those of {code(monitor.timezone.key)}.

### What to do
Every task is safe to retry, clear or backfill. An alarm or a breach is a result, and leaves the run green.

{_IF_RED[kind]}
- **`deliver` is red.** An alert channel or the warehouse is down. No alert is lost: the next run of \
any of this monitor's DAGs sends it.
- **To see how the monitor stands:** {code(monitor.command("status"))}
- **To try its feeds, the warehouse and the alert channels:** {code(monitor.command("check"))}
- **To run it for another day,** trigger it with `last_day`. Each task's log states its days.
"""


def broken_file(message: str) -> str:
    return f"""A monitor is not running, because its file cannot be loaded.

{code(message)}

### What to do
Mend the file, or move it out of the monitors' folder. This DAG then goes away, the monitor's own come back, \
and the next daily run scores the days that were missed.
"""


def approval_request(monitor: Monitor, request: "ApprovalRequest") -> str:
    rows = [(row.label, row.incumbent, row.candidate) for row in request.comparison]
    gates = [(gate.name, "passed" if gate.passed else "failed", gate.words) for gate in request.gates]
    cautions = "".join(f"\n\n**Take care:** {prose(caution)}" for caution in request.cautions)
    return f"""{prose(request.summary)}{cautions}

{table(("", "Active bundle", "Candidate"), rows)}

{table(("Gate", "Result", "Figures"), gates)}

**Approve:** {prose(request.effect)} Old evidence keeps its old bundle, and \
{code(monitor.command("rollback", "--by NAME"))} undoes it.

**Reject** keeps the active bundle, with any suspension that it has.

Give a reason. It goes on the audit log with your name.
"""


def notice(text: str | None) -> str:
    return f"**Take note:** {prose(text)}\n\n" if text else ""


def held_answers(answers: Sequence[tuple[str, str]], why: str) -> str:
    return f"""**There is no need to answer again.** The first of these that comes from an approver is \
recorded as soon as this is mended: {code(why)}

{table(("Who", "Answer"), answers)}
"""


def code(text: object) -> str:
    """A code span. Backslashes would not do: Airflow's renderer makes links of escaped addresses too."""
    line = " ".join(str(text).splitlines())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}"


def plain(text: object) -> str:
    """For a cell, or for the middle of a line."""
    # A bar ends a cell even inside a code span.
    line = str(text).replace("|", "¦")
    return line if _HARMLESS.fullmatch(line) else code(line)


def prose(text: str) -> str:
    """For a paragraph: only the words that could be read as markup are set as code."""
    return " ".join(map(plain, text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
