"""The experiment file, its runs, and where they are executed."""
