"""Arrays, a gradient tape and datasets: just enough of TensorFlow to run the checks."""
