"""Kinds of workload: their descriptions, and hooks for what a description cannot say."""
