"""Logs in CSV or JSON lines.

A table needs a step column, and gives a curve for each column of numbers, or for each name under `tag` and
`value`. Nested keys are joined with `/`, and a blank cell is a stat that was not logged at that step.

It may be saved by a spreadsheet: in UTF-8 or UTF-16, with commas, semicolons or tabs, decimal commas, a title
above and totals below.
"""
