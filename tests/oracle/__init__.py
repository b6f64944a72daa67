"""The proof's decisions on real code, against what the object files say."""
