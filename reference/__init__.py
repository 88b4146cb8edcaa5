"""What a strategy must do, in NumPy alone.

`distcheck.reference.tf` offers the part of TensorFlow's namespace that checks use, and
`distcheck.reference.collectives` the kernels that its strategies communicate through. The other
modules are their implementation.
"""
