"""The speed and memory targets, each measured beside its baseline in one run."""
