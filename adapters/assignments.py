"""The methods with which a program changes a variable, as the installed TensorFlow has them."""

from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

ASSIGNMENT_METHODS = tuple(
    name for name in vars(BaseResourceVariable) if name.startswith(("assign", "scatter_"))
)
