"""From a rule to graphs that it describes, and to near misses of them."""
