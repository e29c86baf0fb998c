"""Blocks as linear maps: standardised, and held in the cheapest form."""
