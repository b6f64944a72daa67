"""`verify`: a wheel on a real TensorFlow, in subprocesses. This alone runs a wheel's code."""
