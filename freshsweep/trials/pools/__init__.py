"""A warm start for process pools: a sibling stands in for each new interpreter."""
