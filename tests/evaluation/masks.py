import numpy as np


def make_square_mask(*squares):
    image = np.zeros((40, 40), bool)
    for top, left, side in squares:
        image[top : top + side, left : left + side] = True
    return image
