"""Block updates: the feasible weights that best answer a target."""
