"""Find the matches of rules, choose legal groups among them, and explain the misses."""
