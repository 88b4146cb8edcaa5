"""The taps: wrappers around TensorFlow and Keras. `patching.py` says how one is declared."""
