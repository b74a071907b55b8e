"""The trainer's end of the link."""
