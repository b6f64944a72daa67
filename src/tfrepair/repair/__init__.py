"""From findings to edits: isolate, share, link and guard. Nothing here does I/O."""
