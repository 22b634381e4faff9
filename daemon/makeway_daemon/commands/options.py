"""What these commands share."""

import os

import click

config_option = click.option(
    "--config",
    "path",
    envvar="MAKEWAY_CONFIG",
    show_envvar=True,
    type=click.Path(dir_okay=False),
    help="The daemon's config.toml. Without one, the defaults apply.",
)


def act_as_owner(state_dir: str) -> None:
    """What root creates there must belong to the daemon's user."""
    if os.geteuid() == 0 and os.path.isdir(state_dir):
        owner = os.stat(state_dir)
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
