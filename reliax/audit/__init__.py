"""What an auditor asks for: verify, explain, export and erase."""
