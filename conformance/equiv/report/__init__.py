"""The one writer of the report. `writer.py` is the way in, and the other files serve it."""
