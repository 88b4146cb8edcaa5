"""Checks a kernel that has one process for each rank: a user's function, or a library's."""
