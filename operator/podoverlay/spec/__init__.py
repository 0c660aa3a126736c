"""The overlay resource: its fields, its validation and its compiled form."""
