"""Standard error, shared by notices and the live display so that neither garbles the other."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
