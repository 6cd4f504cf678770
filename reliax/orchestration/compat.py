"""All that differs between Airflow's releases, and all that is not its public interface."""

from airflow.sdk.exceptions import AirflowNotFoundException

__all__ = ["AirflowNotFoundException"]
