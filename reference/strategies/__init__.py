"""The strategies: who runs what, where values live, and how they are combined."""
