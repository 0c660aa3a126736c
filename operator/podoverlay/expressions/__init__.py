"""CEL expressions: compiling, checking and evaluating them within bounds.

`program` and `checking` load the CEL library, so they are imported when the first one is met.
"""
