"""A file for each call, and the parts that their replies share."""
