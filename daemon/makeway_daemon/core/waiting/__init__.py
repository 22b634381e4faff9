"""Pending work: whose turn it is, and what wakes the blocked."""
