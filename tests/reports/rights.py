"""Airflow's own simple login, with rights for each DAG, as other auth managers give."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

_READABLE = {"cards-analyst": "cards_", "operator": ("cards_score", "mortgages_score")}


class RightsByDag(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        if details and details.id and not details.id.startswith(_READABLE.get(user.username, "")):
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
