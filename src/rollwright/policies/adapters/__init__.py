"""Policies in other libraries' formats, a folder for each."""
