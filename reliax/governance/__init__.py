"""A monitor's state, and the audit log that it is read from."""
