"""Standalone scripts that repeat a case with only TensorFlow and the subject."""
