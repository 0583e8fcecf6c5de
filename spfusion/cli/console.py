"""The terminal. Markup is off, so that users' names print as they are."""

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
