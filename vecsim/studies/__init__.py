"""The studies that the commands run. Each gives a Result."""
