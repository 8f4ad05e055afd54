"""The terms of the Hamiltonian and the overlap, one to a file."""
