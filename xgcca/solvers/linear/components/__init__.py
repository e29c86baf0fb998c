"""Several components: deflation, signs, scores and explained variance."""
