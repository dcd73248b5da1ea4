"""The ctypes V4L2 bindings, checked with static_assert against linux/videodev2.h."""

import ctypes
import subprocess

from tests.support.helpers import require_programs
from wildfire_edge.sources.live import v4l2_api


def test_v4l2_structs_match_kernel_header():
    require_programs("g++")
    constants = {f"VIDIOC_{name}": number for name, number in v4l2_api.REQUESTS.items()}
    for c_field, ctypes_field in {
        "v4l2_buffer, timestamp": v4l2_api.V4l2Buffer.seconds,
        "v4l2_buffer, m.offset": v4l2_api.V4l2Buffer.offset,
        "v4l2_format, fmt.pix.bytesperline": v4l2_api.V4l2Format.bytesperline,
        "v4l2_streamparm, parm.capture.timeperframe": v4l2_api.V4l2StreamParameters.numerator,
    }.items():
        constants[f"offsetof({c_field})"] = ctypes_field.offset
    constants["V4L2_PIX_FMT_Y16_BE"] = v4l2_api.encode_fourcc("Y16 -BE")
    constants["sizeof(v4l2_buffer)"] = ctypes.sizeof(v4l2_api.V4l2Buffer)
    source = "#include <cstddef>\n#include <linux/videodev2.h>\n"
    source += "".join(f"static_assert({name} == {value}u);\n" for name, value in constants.items())
    subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=source.encode(), check=True)
