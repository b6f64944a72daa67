"""Instruction sets: finding and rewriting references in machine code, in any file format."""
