"""`verify`: a wheel on a real the host, in subprocesses. This alone runs a wheel's code."""
