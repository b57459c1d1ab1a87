"""Builds HTML and SVG as a tree, so that text is escaped wherever it goes."""

from xml.etree.ElementTree import Element

from nearproof.report.display import printable

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`name` may carry classes, as in `td.number`. An attribute's `_` stands for `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        text = printable(value) if isinstance(value, str) else f"{round(value, 1):g}"
        element.set(key.replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element
