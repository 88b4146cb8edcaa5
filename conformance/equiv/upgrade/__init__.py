"""`equiv --against`: the same program under the same subject, in an old environment and in this."""
