"""Evaluates an overlay's conditions and variables, so that merging sees only plain patches."""
