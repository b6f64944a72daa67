"""The proof: from a plan to share and a library's machine code to a finished plan, or a refusal.

Nothing here knows a file format: a format supplies an `Image`, and writes the `Relinking`.
docs/proof.md states what is shown and what is assumed.
"""
