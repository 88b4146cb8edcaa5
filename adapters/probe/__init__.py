"""`equiv`'s probe: runs a user's training program in a worker, one chosen step at a time."""
