"""The base class and version check of all stored formats."""

from pydantic import BaseModel, ConfigDict

from wildfire_edge.core.errors import WildfireError


class Schema(BaseModel):
    """An immutable model that rejects unknown keys, so that a typo is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def check_format_version(document: object, max_version: int, source: object) -> None:
    """Raise WildfireError if the document's version is above `max_version`.

    Call this before validation, which would report a newer format as a list of unknown keys.
    """
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > max_version:
        raise WildfireError(
            f"{source} has format version {version}, and this release reads up to {max_version}. "
            "Upgrade wildfire-edge."
        )
