"""The ROSA columns, as functions of a one-shot step."""
