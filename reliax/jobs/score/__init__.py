"""The daily job: read new decisions, validate and measure them, then seal them as one batch."""
