"""What Airflow shows to the person on call, and to the approver."""

from datetime import timedelta
from typing import TYPE_CHECKING

from reliax.config import Monitor
from reliax.orchestration.markdown import code, plain, table

if TYPE_CHECKING:
    from reliax.governance.audit_log import Entry

PURPOSES = {
    "score": "Daily: validates new decisions, advances the drift test and writes the evidence.",
    "drift": "Weekly: says which fields moved, and sends the digest.",
    "outcomes": "Daily: loads outcomes, then tests their arrival and the guarantee.",
    "recalibrate": "When outcomes land: fits a candidate, runs the gates and waits for a named person.",
}

TASKS = {
    "split": "Cuts each large day of the run into shards, for workers to measure side by side.",
    "measure": "Measures one shard. It is skipped when no day is large. If it fails, `score` does its work.",
    "score": "Scores the run's days, and first any that were missed. A refused feed fails it with no retry.",
    "apply_retention": "Removes stored inputs that are older than `retention_days`. The records stay.",
    "wait_for_scoring": "Waits up to a day for the week to be scored. A manual run does not wait.",
    "check_week": "Computes PSI for the seven days that end with the run's day, and writes the digest. "
    "Weeks that were missed go first.",
    "check_outcomes": "Loads new outcomes, and checks arrival and the claims as of the run's day.",
    "announce": "Starts the recalibrate DAG. It is skipped when no new outcome has landed.",
    "fit_candidate": "Fits and gates a candidate. If it proposes none, its log says what is missing.",
    "approval": "Waits under Required Actions and records the answer. It is skipped when no candidate waits.",
    "deliver": "Sends pending alerts, whatever happened before it. What it cannot send stays pending.",
    "deliver_decision": "Sends word of the approval, rejection or lapse.",
    "no_task_failed": "Turns the run red if any task failed. Look at the red task before it.",
    "report": "Fails with the reason why the file cannot be loaded, and tells Slack.",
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
- **`deliver` is red.** Slack or the warehouse is down. No alert is lost: the next run of any of this \
monitor's DAGs sends it.
- **To see how the monitor stands:** {code(monitor.command("status"))}
- **To try its feeds, the warehouse and Slack:** {code(monitor.command("check"))}
- **To run it for another day,** trigger it with `last_day`. Each task's log states its days.
"""


def broken_file(message: str) -> str:
    return f"""A monitor is not running, because its file cannot be loaded.

{code(message)}

### What to do
Mend the file, or move it out of the monitors' folder. This DAG then goes away, the monitor's own come back, \
and the next daily run scores the days that were missed.
"""


def approval_request(monitor: Monitor, proposal: "Entry") -> str:
    figures, candidate = proposal.figures, proposal.subject
    deadline = proposal.recorded_at + timedelta(monitor.schedule.approval_days)
    rows = [(row["label"], row["incumbent"], row["candidate"]) for row in figures["comparison"]]
    gates = [
        (gate["name"], "passed" if gate["passed"] else "failed", gate["words"]) for gate in figures["gates"]
    ]
    cautions = "".join(f"\n\n**Take care:** {plain(caution)}" for caution in figures["cautions"])
    return f"""Candidate {code(candidate)} passed the gates.{cautions}

{table(("", "Active bundle", "Candidate"), rows)}

{table(("Gate", "Result", "Figures"), gates)}

**Approve** makes it active at once and restarts its drift test. Old evidence keeps its old bundle, and \
{code(monitor.command("rollback", "--by NAME"))} undoes it.

**Reject** keeps the active bundle, with any suspension that it has.

Your name and reason go on the audit log. With no answer by \
{deadline.astimezone(monitor.timezone):%Y-%m-%d %H:%M %Z}, the candidate lapses.
"""
