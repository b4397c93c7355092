"""Processes that hold a model and decode chunks, in Ray's actors or in this process."""
