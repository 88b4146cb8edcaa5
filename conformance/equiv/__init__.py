"""`distcheck equiv`. Begin at `pipeline.py`, which tells where everything else is."""
