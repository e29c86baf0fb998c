"""One component: its starts, and the sweeps that raise its criterion."""
