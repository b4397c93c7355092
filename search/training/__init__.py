"""The course of each `search train` command."""
