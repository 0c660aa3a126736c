"""Finds the pods that an overlay left stuck, and replaces them."""
