"""The commands. Each imports what it needs when it runs, which keeps `render` quick to start."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from podoverlay.cli.options import (
    cluster_options,
    file_options,
    login_options,
    manifest_output_option,
    namespace_option,
    operator_namespace_option,
    output_option,
    output_option_with,
    setting_options,
)
from podoverlay.cli.output import show
from podoverlay.errors import UserError, suggest
from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.version import __version__

CHANGES_FOUND = FAULT_FOUND = LEFT_BEHIND = NO_CURE = CASE_FAILED = 1
BAD_INPUT, INTERRUPTED = 2, 130
_GATES = ("left-out", "held", "conflict", "obstacle", "idle")

_kubernetes_option = click.option(
    "--kubernetes",
    default=DEFAULT_KUBERNETES,
    show_default=True,
    help="The Kubernetes version to run.",
)
_target_argument = click.argument("target", metavar="KIND/NAME", nargs=-1, required=True)


class _Command(click.Command):
    """Says what to do about a stray argument."""

    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            hint = f"; to read a file, write -f {ctx.args[0]}" if "files" in ctx.params else ""
            raise UserError(f"unexpected argument {ctx.args[0]}{hint}")
        return super().invoke(ctx)


class _Commands(click.Group):
    """Turns our errors into messages and exit codes."""

    command_class = _Command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            for message in error.messages:
                show(f"error: {message}", "red", err=True)
            sys.exit(BAD_INPUT)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)


def _files_or_standard_input(files: tuple[str, ...]) -> tuple[str, ...]:
    if not files and sys.stdin.isatty():
        raise click.UsageError("give files with -f, or manifests on standard input")
    return files or ("-",)


def _effects(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    words = [word.strip() for text in lists for word in text.split(",")]
    for word in (it for it in words if it not in _GATES):
        raise UserError(f'--fail-on: unknown word "{word}"; {suggest(word, _GATES)}')
    return words


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="podoverlay")
def commands() -> None:
    """Patch the pod templates of Ray, Volcano and other workloads, per role, and take it back.

    \b
    podoverlay demo                        see it work, with no cluster
    podoverlay validate -f overlay.yaml    is it well formed?
    podoverlay diff -f overlay.yaml        what will it do to the cluster?
    podoverlay test tests/                 does it still do what we need?
    podoverlay explain raycluster/train    why is this field here?
    podoverlay diagnose raycluster/train   why is my job stuck?

    The exit status is 0 on success. It is 1 if diff finds changes, a test fails, doctor finds a
    fault, diagnose --fix has no overlay to print, or refresh --held can't update every workload.
    It is 2 for bad input, or if a workload is refused because a required overlay can't be applied.
    """


@commands.command()
@file_options
@operator_namespace_option
@manifest_output_option
@click.option(
    "--no-record",
    is_flag=True,
    help="Leave out the annotations that podoverlay uses to undo its changes. Use this when the "
    "overlays are not installed in the cluster.",
)
def render(output: str, no_record: bool, files: tuple[str, ...], **options: Any) -> None:
    """Print workloads as the webhook would admit them.

    Works offline. Prints every input object except the overlays, in the order given.

    \b
    podoverlay render -f overlay.yaml -f cluster.yaml
    helm template ./chart | podoverlay render -f overlays/ -f - --no-record
    """
    from podoverlay.cli.render import render
    from podoverlay.plan.sources import Sources

    render(Sources(_files_or_standard_input(files), **options), output, keep_record=not no_record)


@commands.command()
@file_options
@operator_namespace_option
@cluster_options
@click.option(
    "--delete",
    "deleted",
    multiple=True,
    metavar="KIND/NAME",
    help="Preview the deletion of pto/NAME or cpto/NAME. May be repeated.",
)
@click.option(
    "--prune",
    is_flag=True,
    help="Preview the deletion of every overlay that is in the cluster but not in the files.",
)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="LIST",
    callback=_effects,
    help="Exit 1 only for a new finding of these kinds, with commas between them: "
    f"{', '.join(_GATES)}.",
)
@output_option_with("markdown")
def diff(output: str, fail_on: list[str], **options: Any) -> None:
    """Show what overlays would change, by workload and role.

    Workloads come from the files, or from the cluster if the files have none. With --context,
    --kubeconfig or -A, a workload in the files is compared with the live one of the same name.

    The exit status is 1 if anything would change. With --fail-on, it is 1 only for the findings
    that you list:

    \b
    left-out   an overlay can't be applied to a workload that it selects
    held       an existing workload would not get the change yet
    conflict   an overlay would lose a field to another overlay
    obstacle   an overlay would keep pods from starting
    idle       an overlay, or an entry of its roles, matches nothing

    \b
    podoverlay diff -f overlay.yaml -f cluster.yaml    offline
    podoverlay diff -f overlay.yaml                    existing workloads
    podoverlay diff --delete pto/gpu                   a deletion
    podoverlay diff -A                                 all that is pending or held
    podoverlay diff -R -f deploy/ --prune --fail-on left-out,obstacle -o markdown
    """
    from podoverlay.cli.diff import diff
    from podoverlay.plan.sources import Sources

    if options["prune"] and not options["files"]:
        raise UserError("--prune needs -f, with the files that hold every overlay")
    sys.exit(CHANGES_FOUND if diff(Sources(**options), output, fail_on) else 0)


@commands.command()
@_target_argument
@file_options
@operator_namespace_option
@cluster_options
@output_option
def explain(target: tuple[str, ...], output: str, **options: Any) -> None:
    """Say which overlay set each field of a workload, or where an overlay applies.

    The paths that it prints can be pasted into an overlay's `remove`.

    \b
    podoverlay explain raycluster/train -n ml
    podoverlay explain vcjob/rollout -f overlays/ -f job.yaml -o json
    podoverlay explain pod/train-head-x7k2p
    podoverlay explain pto/gpu
    """
    from podoverlay.cli.explain import explain
    from podoverlay.plan.lookup import join_reference
    from podoverlay.plan.sources import Sources

    explain(join_reference(target), Sources(**options), output)


@commands.command()
@_target_argument
@namespace_option
@login_options
@click.option("--fix", is_flag=True, help="Print only the overlay that would fix the workload.")
@click.option(
    "--choose",
    "chosen",
    type=int,
    multiple=True,
    metavar="NUMBER",
    help="Use the fix with this number, where diagnose lists choices. May be repeated.",
)
@output_option
def diagnose(
    target: tuple[str, ...], fix: bool, chosen: tuple[int, ...], output: str, **options: Any
) -> None:
    """Say why a workload's pods don't run, and propose a fix.

    This command reads the cluster with your credentials, and changes nothing. With --fix, the exit
    status is 1 if there is no overlay to print.

    \b
    podoverlay diagnose raycluster/train -n ml
    podoverlay diagnose pod/train-gpu-worker-x7k2p -o json
    podoverlay diagnose vcjob/rollout --fix | kubectl apply -f -
    """
    from podoverlay.cli.diagnose import diagnose_workload
    from podoverlay.plan.lookup import join_reference
    from podoverlay.plan.sources import Sources

    is_done = diagnose_workload(join_reference(target), Sources(**options), output, fix, chosen)
    sys.exit(0 if is_done else NO_CURE)


@commands.command()
@namespace_option
@cluster_options
@click.option(
    "--pods",
    is_flag=True,
    help="Also list pods that are Pending, or older than an overlay's change to their template.",
)
@output_option
def status(pods: bool, output: str, **options: Any) -> None:
    """List every workload with its overlays, and say which pods are stuck.

    \b
    podoverlay status -n ml --pods
    podoverlay status -A -o json
    """
    from podoverlay.cli.status import status
    from podoverlay.plan.sources import Sources

    status(Sources(**options), pods, output)


@commands.command()
@file_options
@login_options
@output_option
def presets(output: str, **options: Any) -> None:
    """List the presets that a namespace offers, and what each is for.

    A preset is an overlay that applies only to workloads that name it in the annotation
    podoverlay.dev/use.

    \b
    podoverlay presets -n ml
    podoverlay presets -n ml -f overlays/    offline
    """
    from podoverlay.cli.presets import presets
    from podoverlay.plan.sources import Sources

    presets(Sources(**options), output)


@commands.command("import")
@file_options
@manifest_output_option
def import_(output: str, files: tuple[str, ...], **options: Any) -> None:
    """Turn Kubeflow PodDefaults into overlays that do the same.

    Works offline. Warns of each field that it can't carry over.

    \b
    podoverlay import -f poddefaults.yaml > overlays.yaml
    kubectl get poddefaults -A -o yaml | podoverlay import -f -
    """
    from podoverlay.cli.importing import import_overlays
    from podoverlay.plan.sources import Sources

    import_overlays(Sources(_files_or_standard_input(files), **options), output)


@commands.command()
@click.argument("target", metavar="[KIND/NAME]", nargs=-1)
@namespace_option
@cluster_options
@click.option(
    "--running", is_flag=True, help="Also replace pods that have started. Their work is lost."
)
@click.option(
    "--held",
    is_flag=True,
    help="Update held workloads once, as `rollout: Always` would. Their pods may restart.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@output_option
def refresh(
    target: tuple[str, ...], running: bool, held: bool, yes: bool, output: str, **options: Any
) -> None:
    """Replace stuck pods, or update held workloads.

    Name a workload or an overlay, or give -A for every workload. The overlay may be one that you
    have deleted. This command acts with your credentials.

    A pod is stuck if it was made before an overlay changed its template, and has never started. A
    workload is held if the operator is keeping an overlay's change from it, for example so as not
    to restart its pods. With --held, the exit status is 1 if any workload could not be updated.

    \b
    podoverlay refresh raycluster/train -n ml
    podoverlay refresh vcjob/rollout --running --yes
    podoverlay refresh cpto/mirror --held
    """
    from podoverlay.cli.held import move_held
    from podoverlay.cli.refresh import refresh
    from podoverlay.cli.selection import Selection
    from podoverlay.plan.lookup import join_reference
    from podoverlay.plan.sources import Sources

    if held and running:
        raise UserError(
            "--held and --running can't be combined; run with --held to update the templates, "
            "then with --running to replace the pods"
        )
    selection = Selection(join_reference(target) if target else "", Sources(**options))
    if held:
        sys.exit(LEFT_BEHIND if move_held(selection, yes, output) else 0)
    refresh(selection, running, yes, output)


@commands.command()
@namespace_option
@login_options
@output_option
def doctor(output: str, **options: Any) -> None:
    """Check the install, and say how to fix each fault.

    If you have access to only one namespace, name it with -n. Checks that need more access are
    reported as not checked.

    \b
    podoverlay doctor
    podoverlay doctor -n ml -o json
    """
    from podoverlay.cli.doctor import doctor
    from podoverlay.plan.sources import Sources

    sys.exit(FAULT_FOUND if doctor(Sources(**options), output) else 0)


@commands.command()
@file_options
@operator_namespace_option
@cluster_options
def validate(**options: Any) -> None:
    """List every problem in overlays and workloads.

    \b
    podoverlay validate -R -f deploy/                     offline
    podoverlay validate -f overlay.yaml --context prod    with prod's pod schema
    podoverlay validate -A                                the cluster's overlays
    """
    from podoverlay.cli.validate import validate
    from podoverlay.plan.sources import Sources

    validate(Sources(**options))


@commands.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path())
@click.option("-n", "--namespace", help="The namespace for objects that do not set one.")
@operator_namespace_option
@output_option_with("junit")
def test(paths: tuple[str, ...], output: str, **options: Any) -> None:
    """Run test files, which say what overlays must do to sample workloads.

    Works offline, and looks through folders and their subfolders. The exit status is 1 if a case
    fails.

    \b
    podoverlay test tests/
    podoverlay test tests/placement.yaml -o junit > report.xml
    """
    from podoverlay.cli.cases import run_cases

    sys.exit(CASE_FAILED if run_cases(paths, form=output, **options) else 0)


@commands.command()
@setting_options
def run(**settings: Any) -> None:
    """Run the operator.

    Each flag can also be set in the environment.

    \b
    podoverlay run --request-rate 50
    PODOVERLAY_REQUEST_RATE=50 podoverlay run
    """
    from podoverlay.runtime.replica import run_replica
    from podoverlay.settings import Settings

    run_replica(Settings(**settings))


@commands.command()
@click.option(
    "--kubeconfig",
    required=True,
    type=click.Path(path_type=Path),
    help="Where to write the sandbox's kubeconfig. The file is removed when the sandbox stops.",
)
@click.option(
    "--crds",
    type=click.Path(),
    help="A folder of workload CRDs to install instead of the built-in, simplified ones.",
)
@click.option(
    "--pods",
    is_flag=True,
    help="Make the pods of RayClusters and Volcano Jobs, and report scheduled pods as running.",
)
@_kubernetes_option
def sandbox(kubeconfig: Path, crds: str | None, pods: bool, kubernetes: str) -> None:
    """Run a throwaway cluster on loopback, with the operator in it.

    \b
    podoverlay sandbox --kubeconfig sandbox.yaml
    kubectl --kubeconfig sandbox.yaml apply -f examples/torchx-probes
    """
    from podoverlay.cli.sandbox import sandbox

    sandbox(kubeconfig, crds, kubernetes, pods)


@commands.command()
@_kubernetes_option
def demo(kubernetes: str) -> None:
    """Show podoverlay fixing a stuck job, in a throwaway local cluster.

    \b
    podoverlay demo
    """
    from podoverlay.cli.demo import demo

    demo(kubernetes)


@commands.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell completion script.

    \b
    source <(podoverlay completion bash)
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(commands, {}, "podoverlay", "_PODOVERLAY_COMPLETE").source())


def main() -> None:
    # A command keeps most of what it reads, and makes few cycles. By default the collector would
    # spend much of its time looking through thousands of workloads.
    gc.set_threshold(200_000, 50, 50)
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    commands(prog_name="kubectl overlay" if as_plugin else "podoverlay")


def krm_function() -> None:
    """kustomize runs a function with no arguments."""
    commands(["render", "--filename=-", *sys.argv[1:]], prog_name="podoverlay")
