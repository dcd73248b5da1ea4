"""Datasets and labels for training, evaluation and INT8 calibration. Does not import torch."""
