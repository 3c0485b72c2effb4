"""Finding the parts of a design that depend on earlier responses, and so were not fixed."""
