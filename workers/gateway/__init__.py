"""The HTTP side of the gateway. It holds nothing that the topics do not."""
