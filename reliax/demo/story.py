"""The demo's story. The simulation sets what happens to the lender; every figure is what Reliax found."""

import shlex
import shutil
import sys
import sysconfig
import textwrap
from collections.abc import Callable
from datetime import timedelta
from importlib import resources
from pathlib import Path

from reliax.config import load_monitor
from reliax.demo.folder import AIRFLOW, DASHBOARD, LOG, MONITOR, fresh_folder, isolate
from reliax.demo.lender import HORIZONS, Lender
from reliax.demo.stage import Stage
from reliax.errors import ReliaxError
from reliax.orchestration.runner import dag_runner
from reliax.recalibration.calibrate import calibrate
from reliax.recalibration.promotion import approve
from reliax.reports.build import write_report

_QUIET_WEEKS, _WEEKS = 6, 39
_SHIFT_DAY = 7 * _QUIET_WEEKS
_QUIET, _SHIFTED = range(_SHIFT_DAY), range(_SHIFT_DAY, 7 * _WEEKS)
_LABEL_HORIZON = HORIZONS[-1]
_APPROVER = "risk-lead"
_WIDTH = 100


def run_demo(folder: Path, write: Callable[..., None]) -> None:
    """`write` prints a line, with an optional `style`."""
    folder = folder.absolute()
    with fresh_folder(folder):
        hidden = isolate(folder)
        (folder / MONITOR).write_bytes(resources.files("reliax.demo").joinpath(MONITOR).read_bytes())
        monitor = load_monitor(MONITOR)
        lender = Lender(folder, monitor.today() - timedelta(weeks=_WEEKS), _SHIFT_DAY)
        write(f"A simulated card lender, over {_WEEKS} weeks that end yesterday.")
        write(f"Airflow's own output goes to {folder / LOG}")
        with dag_runner(folder / AIRFLOW, [monitor.file], folder / LOG) as airflow:
            story = Story(Stage(monitor, lender, airflow), write)
            story.tell()
        write_report(monitor, folder / DASHBOARD)
    story.what_next(folder, hidden)


class Story:
    def __init__(self, stage: Stage, write: Callable[..., None]) -> None:
        self.stage, self.write = stage, write

    def tell(self) -> None:
        self.calibration()
        self.quiet_period()
        self.shift()
        self.outcomes_arrive()
        self.recalibration()
        promoted = self.stage.days
        self.recovery(promoted)
        self.account(promoted)

    def calibration(self) -> None:
        self._heading("1. Calibration")
        (assessor,) = calibrate(self.stage.monitor, self.stage.lender.send_calibration())
        bundle = assessor.bundle
        self._say(
            f"Bundle {bundle.id} is fitted on {len(bundle.scores):,} past decisions. The guarantee: over "
            f"many decisions, {self.stage.monitor.policy.coverage:.0%} of its sets hold the true outcome."
        )

    def quiet_period(self) -> None:
        self._heading("2. A quiet period")
        self._live(_QUIET_WEEKS)

    def shift(self) -> None:
        self._heading("3. A shift")
        self._say(
            "A campaign brings stretched applicants who overstate their incomes, and the model believes them."
        )
        self._live(1)

    def outcomes_arrive(self) -> None:
        self._heading("4. Outcomes at 30, 60 and 90 days")
        for horizon in HORIZONS:
            # To the first week's end at which some decisions since the shift are that old.
            self._live((_SHIFT_DAY + horizon - self.stage.days) // 7 + 1)
            before, after = (self.stage.outcomes(days, horizon) for days in (_QUIET, _SHIFTED))
            self._say(
                f"At {horizon} days, {after.default_rate:.1%} of {after.arrived:,} loans since the shift "
                f"have gone bad, against {before.default_rate:.1%} before it."
            )

    def recalibration(self) -> None:
        stage = self.stage
        self._heading("5. Recalibration")
        while not (candidate := stage.recalibrate()):
            self._say(f"{stage.today}: {stage.refusal()}")
            if stage.days + 7 + _LABEL_HORIZON >= 7 * _WEEKS:
                raise ReliaxError(f"no candidate passed the gates in time; see {stage.airflow.log}")
            self._live(1)
        self._say(f"{stage.today}: candidate {candidate} passed the gates, and waits for a named person.")
        self._alerts()
        self._say(approve(stage.monitor, candidate, _APPROVER, "a simulated approval, made by the demo"))

    def recovery(self, promoted: int) -> None:
        self._heading("6. The new bundle meets its own outcomes")
        weeks = _WEEKS - promoted // 7
        for part in (weeks // 3, weeks // 3, weeks - 2 * (weeks // 3)):
            self._live(part)

    def account(self, promoted: int) -> None:
        stage, status = self.stage, self.stage.status()
        periods = {
            "Before the shift": _QUIET,
            "After it, old bundle": range(_SHIFT_DAY, promoted),
            "After it, new bundle": range(promoted, stage.days),
        }
        self._heading("What happened")
        self.write(
            f"  {'':<22}{'Decisions':>10}{'To a person':>13}{'Outcomes':>10}{'Bad':>8}{'Coverage':>10}"
        )
        for name, days in periods.items():
            counts, found = stage.counts(days), stage.outcomes(days, _LABEL_HORIZON)
            self.write(
                f"  {name:<22}{counts['stored']:>10,}{1 - counts['ALLOW'] / counts['stored']:>13.0%}"
                f"{found.arrived:>10,}{found.default_rate:>8.1%}{found.coverage:>10.1%}"
            )
        self._say(
            f"Coverage is the share of sets that held the {_LABEL_HORIZON}-day outcome, and its target is "
            f"{stage.monitor.policy.coverage:.0%}. After {stage.runs} DAG runs, drift is {status.drift} "
            f"and the guarantee is {status.guarantee}."
        )

    def what_next(self, folder: Path, hidden: list[str]) -> None:
        reliax = shlex.join([*_without(hidden), *_own_command()])
        self._heading("What to look at next")
        self.write(f"  Open the dashboard in a browser: {(folder / DASHBOARD).as_uri()}")
        self._say("Then ask how it stands, explain a decision, check the evidence, or browse it in Airflow:")
        self.write(f"    cd {shlex.quote(str(folder))}")
        decision = self.stage.lender.first_decision(_SHIFT_DAY)
        for arguments in (f"status {MONITOR}", f"explain {MONITOR} {decision}", f"verify {MONITOR}", "up"):
            self.write(f"    {reliax} {arguments}")

    def _live(self, weeks: int) -> None:
        stage, first = self.stage, self.stage.days
        stage.live(weeks)
        counts, status = stage.counts(range(first, stage.days)), stage.status()
        routes = ", ".join(f"{route} {counts[route]:,}" for route in ("ALLOW", "REVIEW", "BLOCK"))
        self._say(
            f"{stage.lender.date(first)} to {stage.today}: {routes}. "
            f"Drift {status.drift}, guarantee {status.guarantee}."
        )
        self._alerts()

    def _alerts(self) -> None:
        """What Slack would get, less the weekly digests and the reminders."""
        for alert in (stored.alert for stored in self.stage.new_alerts() if stored.kind == "raised"):
            summary = f" {alert.summary}" if alert.severity == "critical" else ""
            self._say(f"Alert: {alert.title}.{summary}", indent=4, style="yellow")

    def _heading(self, text: str) -> None:
        self.write(f"\n{text}", style="bold")

    def _say(self, text: str, indent: int = 2, style: str | None = None) -> None:
        margin = " " * indent
        lines = textwrap.fill(
            text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
        )
        self.write(lines, style=style)


def _without(variables: list[str]) -> list[str]:
    """The user's own warehouse and Slack must stay out of the next steps too."""
    return ["env", *(word for name in variables for word in ("-u", name))] if variables else []


def _own_command() -> list[str]:
    """`make demo` runs it from an environment that is not on the PATH."""
    script = Path(sysconfig.get_path("scripts")) / "reliax"
    if not script.exists():
        return [sys.executable, "-m", "reliax"]
    on_path = shutil.which("reliax")
    return ["reliax" if on_path and script.samefile(on_path) else str(script)]
