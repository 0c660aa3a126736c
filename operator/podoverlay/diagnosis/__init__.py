"""Why a workload's pods don't run, and the overlay that would get them running."""
