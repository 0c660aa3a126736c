"""Options that commands share."""

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from podoverlay.names import OPERATOR_NAMESPACE
from podoverlay.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _all_of(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def output_option_with(*forms: str) -> Decorator:
    choice = click.Choice(["text", "json", *forms])
    return click.option("-o", "--output", type=choice, default="text", help="The output format.")


namespace_option = click.option("-n", "--namespace", help="The namespace to look in.")
output_option = output_option_with()
manifest_output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    help="The output format. With json, the objects are printed as one List.",
)
file_options = _all_of(
    click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        help="A file, a folder, or - for standard input. May be repeated.",
    ),
    click.option("-R", "--recursive", is_flag=True, help="Also read subfolders."),
    click.option(
        "-n",
        "--namespace",
        help="The namespace to look in. Objects that do not set a namespace get this one.",
    ),
)
operator_namespace_option = click.option(
    "--operator-namespace",
    envvar="PODOVERLAY_OPERATOR_NAMESPACE",
    help="When working on files: the operator's namespace, whose workloads get no overlays. "
    f"The default is {OPERATOR_NAMESPACE}.",
)
login_options = _all_of(
    click.option(
        "--kubeconfig",
        type=click.Path(),
        help="The kubeconfig file to use instead of $KUBECONFIG or ~/.kube/config.",
    ),
    click.option("--context", help="The kubeconfig context to use."),
)
cluster_options = _all_of(
    click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace."),
    login_options,
)


def flag_of(setting: Field[Any]) -> str:
    return f"--{setting.name.replace('_', '-')}"


def _setting_option(setting: Field[Any]) -> Decorator:
    flag, minimum = flag_of(setting), setting.metadata["minimum"]
    ranges: dict[object, Any] = {int: click.IntRange(minimum), float: click.FloatRange(minimum)}
    return click.option(
        f"{flag}/--no-{flag[2:]}" if setting.type is bool else flag,
        type=ranges.get(setting.type, setting.type),
        default=setting.default,
        envvar=f"PODOVERLAY_{setting.name.upper()}",
        show_default=setting.default != "",
        help=setting.metadata["help"],
    )


setting_options = _all_of(*map(_setting_option, fields(Settings)))
