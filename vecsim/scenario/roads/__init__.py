"""Where vehicles and sites are: traces, street networks, site files and the backhaul graph."""
