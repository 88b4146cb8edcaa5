"""Keras under a strategy: the same model must train, score and predict as it does with none."""
