"""Networks that a user brings: a registered function, a checkpoint's own code or a module."""
