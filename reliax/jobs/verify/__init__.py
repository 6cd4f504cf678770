"""Checks the evidence against its chain, in the warehouse or in an exported pack."""
