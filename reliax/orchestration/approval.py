"""The step in which a named person approves or rejects a candidate."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk.exceptions import AirflowSkipException, TaskAwaitingInput

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.orchestration.onscreen import approval_request
from reliax.orchestration.running import monitored

if TYPE_CHECKING:
    from reliax.governance.audit_log import Entry

# Nothing tells Airflow of a decision on the command line, so the wait ends this often to look for one.
LOOK_AGAIN = timedelta(hours=6)


class CandidateApproval(ApprovalOperator):
    """Asks about whichever candidate waits in the warehouse, and records the answer there itself.

    No XCom lies between the answer and the record: Airflow's users can edit those.
    """

    def __init__(self, *, monitor: Monitor, **settings: Any) -> None:
        super().__init__(
            subject=f"Approve a new bundle for {monitor.name}?",
            assigned_users=[{"id": user, "name": user} for user in monitor.schedule.approvers] or None,
            **settings,
        )
        self.monitor = monitor

    def execute(self, context: Any) -> None:
        from reliax.recalibration.promotion import waiting_candidate

        with monitored(self.monitor):
            proposal = waiting_candidate(self.monitor)
        if proposal is None:
            raise AirflowSkipException("No candidate is waiting.")
        self._ask(context, proposal)

    def execute_complete(self, context: Any, event: dict[str, Any], bundle_id: str = "") -> Any:
        from reliax.recalibration.promotion import answer

        # The request has no default, so silence arrives as an error and never as a choice.
        if "error" in event:
            return self.execute(context)
        with monitored(self.monitor):
            self.validate_chosen_options(event["chosen_options"])
            if not (user := event["responded_by_user"]):
                raise ReliaxError(f"the answer about {bundle_id} names nobody, so it was not recorded")
            approved = event["chosen_options"] == [self.APPROVE]
            reason = (event["params_input"] or {}).get("reason") or None
            self.log.info("%s", answer(self.monitor, bundle_id, approved, _signature(user), reason))
        return {"candidate": bundle_id}

    def _ask(self, context: Any, proposal: "Entry") -> None:
        from reliax.recalibration.promotion import time_left

        self.subject = f"Approve bundle {proposal.subject} for {self.monitor.name}?"
        self.body = approval_request(self.monitor, proposal)
        self.response_timeout = min(LOOK_AGAIN, max(time_left(self.monitor, proposal), timedelta(seconds=1)))
        try:
            super().execute(context)
        except TaskAwaitingInput as waiting:
            # The answer then applies to the candidate that was shown, whichever waits when it comes.
            waiting.kwargs = {"bundle_id": proposal.subject}
            raise


def _signature(user: dict[str, str]) -> str:
    """Display names need not be unique."""
    return user["name"] if user["name"] == user["id"] else f"{user['name']} (Airflow user {user['id']})"
