"""`ratchet skills`. Each command imports what it needs, so that --help answers at once."""

import typer

skills_app = typer.Typer(help="Look into skill banks.", no_args_is_help=True)
