"""CIF files. Importing these modules loads pymatgen, so callers import them on first use."""
