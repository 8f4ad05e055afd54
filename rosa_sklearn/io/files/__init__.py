"""Structure files: their formats, archives of them, and the search for them in directories."""
