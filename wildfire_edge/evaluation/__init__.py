"""Evaluate models against labels and a rule-based baseline. Does not import torch."""
