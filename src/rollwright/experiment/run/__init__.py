"""One run with one seed: build, train, evaluate."""
