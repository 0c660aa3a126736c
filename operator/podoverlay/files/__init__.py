"""Manifests on disk, read and written as kubectl does."""
