"""Bind the system's GStreamer with ctypes, because its Python bindings have no wheel."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

from wildfire_edge.core.errors import WildfireError

STATE_NULL, STATE_PAUSED, STATE_PLAYING = 1, 3, 4
STATE_CHANGE_NO_PREROLL = 3
"""The result of setting a live pipeline to STATE_PAUSED."""
MESSAGE_ERROR = 2
CLOCK_TIME_NONE = 2**64 - 1


class GError(ctypes.Structure):
    """GLib's GError."""

    _fields_: ClassVar = [("domain", ctypes.c_uint32), ("code", c_int), ("message", c_char_p)]


class _GstMiniObject(ctypes.Structure):
    _fields_: ClassVar = [
        ("type", c_size_t),
        ("counts_and_flags", c_int * 3),
        ("functions", c_void_p * 3),
        ("priv_uint", c_int),
        ("priv_pointer", c_void_p),
    ]


class GstBuffer(ctypes.Structure):
    """The leading fields of GstBuffer, up to the presentation timestamp."""

    _fields_: ClassVar = [("object", _GstMiniObject), ("pool", c_void_p), ("pts", c_uint64)]


_ERROR_OUT = POINTER(POINTER(GError))
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The return type, then the argument types.
    "gst_init": (None, c_void_p, c_void_p),
    "gst_parse_launch": (c_void_p, c_char_p, _ERROR_OUT),
    "gst_bin_get_by_name": (c_void_p, c_void_p, c_char_p),
    "gst_util_set_object_arg": (None, c_void_p, c_char_p, c_char_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_element_get_base_time": (c_uint64, c_void_p),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_bus_pop_filtered": (c_void_p, c_void_p, c_int),
    "gst_message_parse_error": (None, c_void_p, _ERROR_OUT, c_void_p),
    "gst_app_sink_try_pull_sample": (c_void_p, c_void_p, c_uint64),
    "gst_app_sink_is_eos": (c_int, c_void_p),
    "gst_sample_get_buffer": (POINTER(GstBuffer), c_void_p),
    "gst_sample_get_caps": (c_void_p, c_void_p),
    "gst_caps_get_structure": (c_void_p, c_void_p, c_int),
    "gst_structure_get_string": (c_char_p, c_void_p, c_char_p),
    "gst_structure_get_int": (c_int, c_void_p, c_char_p, POINTER(c_int)),
    "gst_buffer_get_size": (c_size_t, c_void_p),
    "gst_buffer_extract": (c_size_t, c_void_p, c_size_t, c_void_p, c_size_t),
    "gst_mini_object_unref": (None, c_void_p),
    "gst_object_unref": (None, c_void_p),
    "g_error_free": (None, c_void_p),
}


@cache
def load_gstreamer() -> SimpleNamespace:
    """Initialize GStreamer and return its functions, named without the `gst_` prefix.

    Raise WildfireError if GStreamer is not installed.
    """
    try:
        library = ctypes.CDLL("libgstapp-1.0.so.0")  # Also loads libgstreamer and GLib.
    except OSError as error:
        raise WildfireError(
            "csiN and pipelines need the system's GStreamer. Run: sudo apt install "
            "gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
        ) from error
    gst = SimpleNamespace()
    for name, (return_type, *argument_types) in _SIGNATURES.items():
        function = library[name]
        function.restype, function.argtypes = return_type, argument_types
        setattr(gst, name.removeprefix("gst_"), function)
    gst.init(None, None)
    return gst
