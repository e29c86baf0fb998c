"""The statistics of a permutation test."""
