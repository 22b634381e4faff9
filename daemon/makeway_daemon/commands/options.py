"""The option that these commands share."""

import click

config_option = click.option(
    "--config",
    "path",
    envvar="MAKEWAY_CONFIG",
    show_envvar=True,
    type=click.Path(dir_okay=False),
    help="The daemon's config.toml. Without one, the defaults apply.",
)
