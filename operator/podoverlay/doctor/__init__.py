"""The checks of an install."""
