"""Laws whose values have no independent tails, factored into scalar conditionals."""
