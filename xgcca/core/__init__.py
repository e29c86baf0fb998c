"""What every estimator shares, and the protocol through which everything else reaches one."""
