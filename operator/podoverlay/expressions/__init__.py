"""CEL expressions: compiling, checking and evaluating them within bounds.

Only `errors`, `reads` and `sizes` may be imported freely. The rest loads the CEL library, so it is
imported when the first expression is met.
"""
