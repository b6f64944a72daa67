"""`--beside`: a wheel among other packages, before it is published."""
