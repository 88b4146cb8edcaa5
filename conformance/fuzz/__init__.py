"""Generated programs, run on a subject and on its twin."""
