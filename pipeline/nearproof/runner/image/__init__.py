"""The image that stages run in: found when it is up to date, built when it is not."""

from nearproof.runner.image.build import Image, ensure_image

__all__ = ["Image", "ensure_image"]
