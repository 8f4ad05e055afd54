"""The numerical kernels that the terms are built from. They hold no physics."""
