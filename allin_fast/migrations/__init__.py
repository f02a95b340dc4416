"""All that is known of earlier releases: their formats, their names, and how to upgrade them.

Whatever is opened passes through here first, so the rest of the package sees only today's form.
These modules work on plain headers and tensors. Only `link_heads` imports the rest of the package.
"""
