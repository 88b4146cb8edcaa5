"""The result model and its renderings. Not a public API: the result file is."""
