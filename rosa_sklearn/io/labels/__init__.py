"""Label tables: parsing them, and joining them to structures."""
