"""What is known of each Atlas product, and how a node's chips hang together. Pure: no I/O."""

from npuhal.products.domains import layout_of
from npuhal.products.identify import model_of
from npuhal.products.templates import template_named, vnpu_ids

__all__ = ["layout_of", "model_of", "template_named", "vnpu_ids"]
