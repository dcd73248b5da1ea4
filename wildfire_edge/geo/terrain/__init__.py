"""The ground that viewing rays intersect: a plane, measured points or an elevation model."""
