import cv2
import numpy as np

from tests.support.helpers import compute_iou
from tests.train.small_settings import SMALL_SETTINGS
from wildfire_edge import read_tir
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.train.cache import (
    HAS_TEACHER,
    fill_cache,
    get_cache_path,
    read_cached_frame,
)
from wildfire_edge.train.distillation import Teacher
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.settings import TrainingSettings


def test_rgb_teacher_negatives_exclude_warm_pixels(dataset, tmp_path):
    plan = build_plan(
        TrainingSettings(unlabelled=dataset, teacher="bundled", **SMALL_SETTINGS), tmp_path
    )
    teacher_manifest = plan.manifest.replace(cameras=("rgb",), thermal_kinds=())
    teacher = Teacher(lambda rgb, tir: np.full(rgb.shape[2:], -9, np.float32), teacher_manifest)
    fill_cache(tmp_path, plan.unlabelled, slice(None), plan.manifest, teacher)
    cached = read_cached_frame(get_cache_path(tmp_path, 0))
    assert cached.tir[cached.marks & HAS_TEACHER > 0].max() < 60 < 150 < cached.tir.max()


def test_teacher_targets_align_with_student_grid(dataset, tmp_path):
    disc = cv2.circle(np.zeros((96, 128), np.uint8), (90, 30), 20, 1)
    write_image(dataset / "tir/0.tiff", disc * np.float32(200) + read_tir(dataset / "tir/3.tiff"))
    plan = build_plan(TrainingSettings(data=dataset, size=(256, 256)), tmp_path)
    teacher_manifest = plan.manifest.replace(input_size=(192, 96))
    # An encoded thermal value of 0.53 is 132.6 °C.
    teacher = Teacher(lambda rgb, tir: np.sign(tir[0, 0] - 0.53) * 9, teacher_manifest)
    fill_cache(tmp_path, plan.labelled, slice(None), plan.manifest, teacher)
    cached = read_cached_frame(get_cache_path(tmp_path, 0))
    assert (cached.marks & HAS_TEACHER).all()
    assert compute_iou(cached.teacher > 127, cached.tir > 132.6) > 0.98
