SMALL_SIZE_ARGUMENTS = ("--size", "128x96", "--crop", 64)
SMALL_SETTINGS = {"size": (128, 96), "crop": 64, "batch_size": 4, "unlabelled_batch_size": 4}
