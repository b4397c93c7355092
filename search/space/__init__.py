"""From a YAML file to the validated settings that a sweep may try."""
