"""DFlash's drafter: its network and its files."""
