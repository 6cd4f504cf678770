"""Statistics only: arrays in, frozen results out."""
