"""The judgement: from binaries and a target to findings and edits. Nothing here does I/O."""
