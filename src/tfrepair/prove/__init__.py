"""Following a library's machine code, to retire an embedded copy and redirect its users.

Nothing here knows a file format: a format supplies an `Image` and writes the `Relinking`.
"""
