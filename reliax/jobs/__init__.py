"""The steps that the CLI and the DAGs both call."""
