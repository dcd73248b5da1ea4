"""wf-run's options for the ground station."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wildfire_edge.cli.console import parse_size
from wildfire_edge.core.errors import WildfireError, require_extra

if TYPE_CHECKING:
    from wildfire_edge.ground_station.mavlink.sink import MavlinkSink
    from wildfire_edge.ground_station.rtp_sink import RtpVideoSink
    from wildfire_edge.ground_station.tak.sink import TakSink


class EncoderChoice(str, Enum):
    """The values of --video-encoder."""

    auto = "auto"
    hardware = "hardware"
    software = "software"


@dataclass(frozen=True)
class GroundStationOptions:
    """The options for RTP video, MAVLink alerts and TAK."""

    video: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Send the overlay as RTP/H.264. [port: 5600]"),
    ] = None
    video_kbps: Annotated[
        int, typer.Option(min=200, max=50_000, help="The video's maximum bit rate, in kbit/s.")
    ] = 2000
    video_size: Annotated[str, typer.Option(metavar="WxH", help="The video's resolution.")] = (
        "1280x720"
    )
    video_fps: Annotated[int, typer.Option(min=5, max=30, help="The video's frame rate.")] = 15
    video_encoder: Annotated[
        EncoderChoice,
        typer.Option(help="The H.264 encoder. auto: hardware on a Jetson module that has one."),
    ] = EncoderChoice.auto
    mavlink: Annotated[
        str | None,
        typer.Option(
            metavar="LINK",
            help="Receive poses from the autopilot and send alerts: /dev/PORT[:BAUD], "
            "udpin:HOST:PORT, udpout:HOST:PORT or tcp:HOST:PORT.",
        ),
    ] = None
    mavlink_system: Annotated[
        int | None,
        typer.Option(
            min=1, max=255, help="The aircraft's MAVLink system id. [default: the only autopilot's]"
        ),
    ] = None
    gimbal: Annotated[
        str,
        typer.Option(metavar="auto|none|ID", help="The MAVLink gimbal that carries the cameras."),
    ] = "auto"
    alert_interval: Annotated[
        float,
        typer.Option(metavar="S", min=0.5, max=600, help="The minimum time between fire alerts."),
    ] = 5.0
    tak: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Send incidents and the cameras' state to TAK: HOST[:PORT] for TCP, "
            "tls://HOST[:PORT] or udp://HOST[:PORT].",
        ),
    ] = None
    tak_cert: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The TAK client certificate and its key, as PEM."),
    ] = None
    tak_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The TAK server's certificate authority, as PEM."),
    ] = None

    def create_video_sink(self) -> "RtpVideoSink | None":
        """Return the sink for --video, or None without that option."""
        if self.video is None:
            return None
        from wildfire_edge.ground_station.rtp_sink import RtpVideoSink

        return RtpVideoSink(
            self.video,
            video_size=parse_size(self.video_size, "--video-size", "1280x720"),
            video_fps=self.video_fps,
            bitrate_kbps=self.video_kbps,
            video_encoder=self.video_encoder.value,
        )

    def create_mavlink_sink(self) -> "MavlinkSink | None":
        """Return the sink for --mavlink, or None without that option."""
        if self.mavlink is None:
            return None
        with require_extra("flight", "--mavlink"):
            from wildfire_edge.ground_station.mavlink.sink import MavlinkSink

        return MavlinkSink(
            self.mavlink,
            system_id=self.mavlink_system,
            gimbal=self.gimbal,
            alert_interval_s=self.alert_interval,
        )

    def create_tak_sink(self) -> "TakSink | None":
        """Return the sink for --tak, or None without that option."""
        if self.tak is None:
            if self.tak_cert or self.tak_ca:
                raise WildfireError("--tak-cert and --tak-ca need --tak.")
            return None
        with require_extra("flight", "--tak"):
            from wildfire_edge.ground_station.tak.sink import TakSink

        return TakSink(self.tak, tak_cert=self.tak_cert, tak_ca=self.tak_ca)
