"""What must hold of a rule on a graph, and how results are judged."""
