"""Prevent geolocation of a digitally zoomed frame with the unzoomed field of view."""

from wildfire_edge.core.pose import NoPose, Pose
from wildfire_edge.core.rig import Camera

ZOOMED_IMAGE = NoPose("the image is zoomed, so the camera's stated field of view does not apply")


class ZoomedPose(Pose):
    """The pose of a digitally zoomed frame.

    It has no `fov_deg`, because cameras differ on whether their focal length includes the zoom.
    """


def reject_zoomed_pose(
    pose: Pose | NoPose, camera: Camera, *, can_zoom_vary: bool
) -> Pose | NoPose:
    """Return ZOOMED_IMAGE if `pose` is zoomed and `camera` has intrinsics that do not apply to it.

    A stated `fov_deg` is taken to include the zoom, unless the zoom can vary within the run.
    """
    is_invalid = camera.lens or (camera.fov_deg and can_zoom_vary)
    return ZOOMED_IMAGE if is_invalid and isinstance(pose, ZoomedPose) else pose
