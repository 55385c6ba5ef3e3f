"""Every use of Torch's private operators."""
