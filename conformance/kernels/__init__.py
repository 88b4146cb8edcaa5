"""The subjects of `distcheck kernels`, their cases, and the workers that execute those."""
