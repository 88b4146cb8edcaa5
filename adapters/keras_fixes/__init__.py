"""Makes Keras 3 train the same on several replicas as on one.

    from distcheck.adapters import keras_fixes
    keras_fixes.apply()

Each module of this package is one fix. Nothing is imported or changed until `apply` is called.
"""

from distcheck.adapters.keras_fixes.support.applying import apply, in_force

__all__ = ["apply", "in_force"]
