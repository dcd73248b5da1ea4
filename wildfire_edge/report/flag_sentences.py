"""Explain health flags in sentences, for readers who do not know the flags."""

from collections.abc import Iterable

_CAMERA_LABELS = {"rgb": "The RGB camera", "tir": "The thermal camera"}
_PREDICATE_BY_CONDITION = {
    "lost": " delivered no image.",
    "stalled": " was connected but stopped sending images.",
    "frozen": "'s image was frozen.",
    "still": "'s image did not change, so it may have been frozen.",
    "unreadable": "'s image could not be read.",
    "blank": "'s image was blank.",
    "dark": "'s image was too dark.",
    "featureless": "'s image had no detail, as with fog or a covered lens.",
    "grey": "'s image had no color.",
    "false_color": "'s image was a false-color thermal image.",
    "gaps": "'s image had pixels without a reading.",
    "implausible": "'s readings contradicted its units.",
    "terrain_unknown": "'s image did not show the level of unburned ground.",
    "palette_unknown": "'s palette or polarity was uncertain.",
    "agc_ambiguous": "'s automatic contrast could have hidden a fire.",
}
SENTENCE_BY_FLAG = {
    "out_of_sync": "The cameras were out of sync, so thermal was used alone.",
    "model_needs_camera": "The model was not trained for the remaining camera.",
    "backend_fault": "Inference failed.",
    "late": "Results arrived more than 2 s late.",
    "not_recorded": "The recording lacks these frames.",
    **{
        f"{camera}_{condition}": label + predicate
        for camera, label in _CAMERA_LABELS.items()
        for condition, predicate in _PREDICATE_BY_CONDITION.items()
    },
}


def explain_flags(flags: Iterable[str]) -> str:
    """Return one sentence for each flag."""
    return " ".join(SENTENCE_BY_FLAG.get(flag, f"Flag: {flag}.") for flag in flags)


def format_sentence(clause: str) -> str:
    """Capitalize `clause` and end it with a period, unless it is empty."""
    return clause and clause[0].upper() + clause[1:].removesuffix(".") + "."
