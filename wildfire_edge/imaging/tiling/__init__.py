"""Search the RGB frame in tiles: outside the thermal view, and finer than the grid."""
