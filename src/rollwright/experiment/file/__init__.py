"""The experiment file, read into the runs that it asks for."""
