"""How to bring a subject up. The only package that imports TensorFlow."""
