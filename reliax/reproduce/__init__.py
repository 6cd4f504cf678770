"""Reruns the published experiments on public data, with the code that scores a lender's decisions."""
