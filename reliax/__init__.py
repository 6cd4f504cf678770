"""Batch monitoring for a lender's credit model."""
