"""The step in which a named person approves or rejects a candidate."""

import zlib
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import Param

from reliax.config import Monitor
from reliax.errors import ReliaxError, WarehouseError
from reliax.orchestration import compat, onscreen
from reliax.orchestration.compat import AirflowSkipException
from reliax.orchestration.running import PermanentFailure, monitored

# Nothing tells Airflow of a new approver or a decision on the command line, so the task wakes to look.
LOOK_AGAIN = timedelta(minutes=5)
_TRY_AGAIN = timedelta(minutes=1)


class CandidateApproval(ApprovalOperator):
    """Asks about whichever candidate waits in the warehouse, and records the answer there itself.

    No XCom lies between the answer and the record: Airflow's users can edit those. `broken` says why the
    monitor file cannot be loaded, and `monitor` then only stands in for it.
    """

    def __init__(self, *, monitor: Monitor, broken: str | None = None, **settings: Any) -> None:
        # The parent would take it for the time that a person has to answer.
        time_limit = settings.pop("execution_timeout", None)
        # Where the list could never be changed, only the check of the answer enforces it.
        approvers = monitor.schedule.approvers if compat.REQUESTS_CAN_CHANGE else ()
        super().__init__(
            subject=f"Approve a new bundle for {monitor.name}?",
            assigned_users=[{"id": user, "name": user} for user in approvers] or None,
            **settings,
        )
        self.monitor, self.broken, self.execution_timeout = monitor, broken, time_limit

    def execute(self, context: Any) -> None:
        with compat.error_kept(context):
            if self.broken:
                raise PermanentFailure(self.broken)
            self._ask(context)

    def resume_execution(self, next_method: str, next_kwargs: Any, context: Any) -> Any:
        with compat.error_kept(context):
            return super().resume_execution(next_method, next_kwargs, context)

    def execute_complete(
        self, context: Any, event: dict[str, Any], bundle_id: str = "", shown: int = 0, held: Any = ()
    ) -> Any:
        """`held` are answers that could not be recorded when they came."""
        # The request has no default, so silence arrives as an error and never as a choice.
        answered = "error" not in event
        answers = list(held)
        if answered:
            self.validate_chosen_options(event["chosen_options"])
            user, given = event["responded_by_user"], event["params_input"] or {}
            answers.append(
                {"user": user and dict(user), "choice": event["chosen_options"][0], "form": dict(given)}
            )
        if self.broken:
            self._hold(context, bundle_id, answers, answered, self.broken)
        refusal = None
        for answer in answers:
            if refusal := self._why_not_counted(answer):
                self.log.warning("%s", refusal)
                continue
            try:
                self._record(bundle_id, answer)
            except WarehouseError as error:
                self._hold(context, bundle_id, answers, answered, str(error))
            return {"candidate": bundle_id}
        return self._ask(context, None if answers else shown, refusal)

    def _why_not_counted(self, answer: dict[str, Any]) -> str | None:
        user, approvers = answer["user"], self.monitor.schedule.approvers
        if not user:
            raise PermanentFailure("The answer names nobody, so it was not recorded.")
        if approvers and str(user["id"]) not in approvers:
            return (
                f"The answer of {_signature(user)} was not counted: `schedule.approvers` does not name them."
            )
        if not str(answer["form"].get("reason") or "").strip():
            return f"The answer of {_signature(user)} was not counted: it gave no reason."
        return None

    def _record(self, bundle_id: str, answer: dict[str, Any]) -> None:
        from reliax.recalibration import promotion

        user, approved, form = answer["user"], answer["choice"] == self.APPROVE, answer["form"]
        with monitored(self.monitor):
            if form.get("candidate", bundle_id) != bundle_id:
                raise ReliaxError(f"the request showed another candidate than {bundle_id}; trigger a new run")
            reason = str(form["reason"]).strip()
            said = promotion.answer(
                self.monitor, bundle_id, approved, _signature(user), reason, str(user["id"])
            )
        self.log.info("%s", said)

    def _ask(self, context: Any, shown: int | None = None, refusal: str | None = None) -> NoReturn:
        """A request is rewritten only if it has changed, since that voids the pages that are open."""
        from reliax.recalibration.messages import approval_request
        from reliax.recalibration.promotion import waiting_candidate
        from reliax.warehouse.database import reading

        with monitored(self.monitor):
            if proposal := waiting_candidate(self.monitor):
                with reading() as connection:
                    request = approval_request(connection, self.monitor, proposal)
        if proposal is None:
            raise AirflowSkipException("No candidate is waiting.")
        body = onscreen.approval_request(self.monitor, request)
        if (showing := zlib.crc32(body.encode())) != shown:
            self._show(context, request.candidate, onscreen.notice(refusal) + body)
        # The answer then applies to the candidate that was shown, whichever waits when it comes.
        compat.wait_for_answer(self, context, LOOK_AGAIN, bundle_id=request.candidate, shown=showing)

    def _hold(self, context: Any, bundle_id: str, answers: list[Any], answered: bool, why: str) -> NoReturn:
        """Airflow forgets an answer when the task fails, so the task waits instead and keeps it."""
        self.log.warning("Nothing can be recorded for now: %s", why)
        if answered:
            given = [(_signature(answer["user"]), answer["choice"]) for answer in answers if answer["user"]]
            self._show(context, bundle_id, onscreen.held_answers(given, why))
        wait = _TRY_AGAIN if answers else LOOK_AGAIN
        compat.wait_for_answer(self, context, wait, bundle_id=bundle_id, held=answers)

    def _show(self, context: Any, bundle_id: str, body: str) -> None:
        self.subject, self.body = f"Approve bundle {bundle_id} for {self.monitor.name}?", body
        fields = {
            "reason": Param("", type="string", minLength=1, description="Why. It goes on the audit log.")
        }
        if not compat.REQUESTS_CAN_CHANGE:
            # After the task is cleared the page may still show an earlier candidate, and this tells.
            fields["candidate"] = Param(bundle_id, const=bundle_id)
        self.params = compat.form(**fields)
        with suppress(compat.Waiting):
            super().execute(context)


def _signature(user: dict[str, str]) -> str:
    """Display names need not be unique."""
    return user["name"] if user["name"] == user["id"] else f"{user['name']} (Airflow user {user['id']})"
