"""Reading medication instructions by rule, and comparing two of them."""
