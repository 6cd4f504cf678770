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

from reliax.alerts.outbox import StoredAlert
from reliax.config import Monitor, load_monitor
from reliax.demo.cards import HORIZONS, CardLender
from reliax.demo.clock import DemoClock
from reliax.demo.folder import AIRFLOW, CARDS, DASHBOARD, LOANS, LOG, SETTINGS, fresh_folder, isolate
from reliax.demo.loans import LAPSE_MONTH, LIVE_MONTHS, LoanBook
from reliax.errors import ReliaxError
from reliax.formatting import percent
from reliax.health.messages import COLOUR_TOPIC, summary_lines
from reliax.health.results import ModelHealth
from reliax.orchestration.runner import dag_runner
from reliax.recalibration.calibrate import calibrate
from reliax.recalibration.promotion import approve
from reliax.reports.build import build_report, save_report
from reliax.run import alerts_since, run_days
from reliax.warehouse.database import kept_connections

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
        for name in SETTINGS:
            (folder / name).write_bytes(resources.files("reliax.demo").joinpath(name).read_bytes())
        cards, loans = load_monitor(CARDS), load_monitor(LOANS)
        lender = CardLender(folder, cards.today() - timedelta(weeks=_WEEKS), _SHIFT_DAY)
        write(f"A simulated card lender, over {_WEEKS} weeks that end yesterday, and then its loan book.")
        write(f"Airflow's own output goes to {folder / LOG}")
        with dag_runner(folder / AIRFLOW, [cards.file], folder / LOG) as airflow:
            story = Story(DemoClock(cards, lender, airflow), write)
            story.tell()
        with kept_connections():
            story.loan_book(loans, LoanBook(folder / "loans", story.clock.today))
        save_report(build_report([cards, loans]), str(folder / DASHBOARD))
    story.what_next(folder, hidden)


class Story:
    def __init__(self, clock: DemoClock, write: Callable[..., None]) -> None:
        self.clock, self.write = clock, write

    def tell(self) -> None:
        self.calibration()
        self._heading("2. A quiet period")
        self._live(_QUIET_WEEKS)
        self._heading("3. A shift")
        self._say(
            "A campaign brings stretched applicants who overstate their incomes, and the model believes them."
        )
        self._live(1)
        self._heading(f"4. Outcomes at {HORIZONS[0]} days")
        self._live_until_outcomes(HORIZONS[0])
        self._health(self.clock.health())
        provisional = self.next_bundle("5. A way back, before outcomes mature")
        self._heading(f"6. Outcomes at {_LABEL_HORIZON} days")
        # Two weeks of them are enough for a bundle.
        self._live_until_outcomes(_LABEL_HORIZON, further_weeks=2)
        renewed = self.next_bundle("7. A bundle from mature outcomes")
        self._heading("8. The new bundle meets its own outcomes")
        weeks = _WEEKS - renewed // 7
        for part in (weeks // 2, weeks - weeks // 2):
            self._live(part)
        self.account(provisional, renewed)

    def calibration(self) -> None:
        self._heading("1. Calibration")
        (assessor,) = calibrate(self.clock.monitor, self.clock.lender.send_calibration())
        bundle = assessor.bundle
        self._say(
            f"Bundle {bundle.id} is fitted on {len(bundle.scores):,} past decisions. The guarantee: over "
            f"many decisions, {self.clock.monitor.policy.coverage:.0%} of its sets hold the true outcome."
        )

    def next_bundle(self, heading: str) -> int:
        """Returns the first day that it serves."""
        clock = self.clock
        self._heading(heading)
        while not (candidate := clock.recalibrate()):
            self._say(f"{clock.today}: {clock.refusal()}")
            if clock.days + 7 + _LABEL_HORIZON >= 7 * _WEEKS:
                raise ReliaxError(f"no candidate passed the gates in time; see {clock.airflow.log}")
            self._live(1)
        self._say(f"{clock.today}: candidate {candidate} passed the gates, and waits for a named person.")
        self._alerts(clock.new_alerts())
        self._say(approve(clock.monitor, candidate, _APPROVER, "a simulated approval, made by the demo"))
        return clock.days

    def account(self, provisional: int, renewed: int) -> None:
        clock, status = self.clock, self.clock.status()
        periods = {
            "Before the shift": _QUIET,
            "After it, old bundle": range(_SHIFT_DAY, provisional),
            "Provisional bundle": range(provisional, renewed),
            "New bundle": range(renewed, clock.days),
        }
        self._heading("What happened")
        self.write(
            f"  {'':<22}{'Decisions':>10}{'To a person':>13}{'Outcomes':>10}{'Bad':>8}{'Coverage':>10}"
        )
        for name, days in periods.items():
            counts, found = clock.counts(days), clock.outcomes(days, _LABEL_HORIZON)
            self.write(
                f"  {name:<22}{counts['stored']:>10,}{1 - counts['ALLOW'] / counts['stored']:>13.0%}"
                f"{found.arrived:>10,}{found.default_rate:>8.1%}{found.coverage:>10.1%}"
            )
        self._say(
            f"Coverage is the share of sets that held the {_LABEL_HORIZON}-day outcome, and its target is "
            f"{clock.monitor.policy.coverage:.0%}. After {clock.runs} DAG runs, drift is {status.drift} "
            f"and the guarantee is {status.guarantee}. Decisions were blocked for {provisional - _SHIFT_DAY} "
            "days. A new bundle repairs the guarantee, but not the model:"
        )
        self._health(clock.health())

    def loan_book(self, monitor: Monitor, book: LoanBook) -> None:
        self._heading("The loan book: a points scorecard, monthly tapes, and outcomes that take a year")
        calibrate(monitor, book.send_files())
        self._say(
            f"From {book.first_day(LAPSE_MONTH):%B %Y}, brokers stop checking their applicants. The "
            "applications look as they always did. This is `reliax run` over the same days:"
        )
        health, month_starts = ModelHealth(), [book.first_day(month + 1) for month in range(LIVE_MONTHS)]
        for run in run_days(monitor, book.first_day(0), book.last_day, notify=False):
            health, day = run.health or health, run.scored.day
            if day + timedelta(1) in month_starts and (found := health.forecast):
                self._say(
                    f"{day}: model {health.colour}. That month's loans are forecast to end at "
                    f"{percent(found.value)} bad ({percent(found.low)} to {percent(found.high)}); "
                    f"their scores imply {percent(found.reference)}."
                )
        self._alerts([stored for stored in alerts_since(monitor, 0) if stored.topic == COLOUR_TOPIC])
        self._health(health)
        self._say(
            f"No loan is a year old yet. In the simulation, those of {book.first_day(LIVE_MONTHS - 1):%B} "
            f"will end at {percent(book.final_default_rate(LIVE_MONTHS - 1))}."
        )

    def what_next(self, folder: Path, hidden: list[str]) -> None:
        # The user's own warehouse and channels must stay out of the next steps too.
        unset = [word for name in hidden for word in ("-u", name)]
        reliax = shlex.join([*(["env", *unset] if unset else []), *_own_command()])
        self._heading("What to look at next")
        self.write(f"  Open the dashboard in a browser: {(folder / DASHBOARD).as_uri()}")
        self._say("Then ask how it stands, explain a decision, check the evidence, or browse it in Airflow:")
        self.write(f"    cd {shlex.quote(str(folder))}")
        decision = self.clock.lender.first_decision(_SHIFT_DAY)
        for arguments in ("status .", f"explain {CARDS} {decision}", f"verify {CARDS}", "up"):
            self.write(f"    {reliax} {arguments}")

    def _live(self, weeks: int) -> None:
        clock, first = self.clock, self.clock.days
        clock.live(weeks)
        counts, status = clock.counts(range(first, clock.days)), clock.status()
        routes = ", ".join(f"{route} {counts[route]:,}" for route in ("ALLOW", "REVIEW", "BLOCK"))
        self._say(
            f"{clock.lender.date(first)} to {clock.today}: {routes}. "
            f"Model {status.model}, drift {status.drift}, guarantee {status.guarantee}."
        )
        self._alerts(clock.new_alerts())

    def _live_until_outcomes(self, horizon: int, further_weeks: int = 0) -> None:
        """To the first week's end at which some decisions since the shift are that old."""
        self._live((_SHIFT_DAY + horizon - self.clock.days) // 7 + 1 + further_weeks)
        before, after = (self.clock.outcomes(days, horizon) for days in (_QUIET, _SHIFTED))
        self._say(
            f"At {horizon} days, {after.default_rate:.1%} of {after.arrived:,} loans since the shift "
            f"have gone bad, against {before.default_rate:.1%} before it."
        )

    def _health(self, health: ModelHealth) -> None:
        first, *others = summary_lines(health, drivers=2)
        self._say(first, style="bold")
        for line in others:
            self._say(line.strip(), indent=4)

    def _alerts(self, alerts: list[StoredAlert]) -> None:
        """What the lender's channels would get, less the weekly digests and the reminders."""
        for alert in (stored.alert for stored in alerts if stored.kind == "raised"):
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


def _own_command() -> list[str]:
    """`make demo` runs it from an environment that is not on the PATH."""
    script = Path(sysconfig.get_path("scripts")) / "reliax"
    if not script.exists():
        return [sys.executable, "-m", "reliax"]
    on_path = shutil.which("reliax")
    return ["reliax" if on_path and script.samefile(on_path) else str(script)]
