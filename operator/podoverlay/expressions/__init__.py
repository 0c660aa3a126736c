"""CEL expressions: compiling, checking and evaluating them within bounds.

Only `outcomes`, `reads` and `sizes` may be imported freely. The rest loads the CEL library, so
it is imported when the first expression is met.
"""
