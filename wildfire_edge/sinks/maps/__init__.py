"""Write the map as GeoJSON, KMZ, GeoPackage or a peak-temperature GeoTIFF."""
