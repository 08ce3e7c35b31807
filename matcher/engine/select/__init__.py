"""Count the matches, and choose legal groups among them."""
