"""Works out the original of a workload: what it would be without any overlay."""
