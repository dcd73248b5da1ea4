"""Build XML elements from text that may contain any character."""

from xml.etree.ElementTree import Element, SubElement


def make_printable(text: str) -> str:
    """Replace control characters and the surrogates of undecodable file names. Keep newlines."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def add_element(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Append and return a child element. The serializer escapes `text` and `attributes`."""
    values = {name: make_printable(str(value)) for name, value in attributes.items()}
    element = SubElement(parent, tag, values)
    element.text = None if text is None else make_printable(str(text))
    return element
