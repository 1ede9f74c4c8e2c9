"""`freshsweep.cache`: a result that is computed once on a node, and copied for every trial."""
