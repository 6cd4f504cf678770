"""All that is fitted from calibration data."""
