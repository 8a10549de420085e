"""The `openmle` command. Its commands import what they need when they run, so that help is instant."""

import io
import signal
import sqlite3
import sys

import click

from openmle.cli.commands.ablate import ablate
from openmle.cli.commands.doctor import doctor
from openmle.cli.commands.eval import evaluate
from openmle.cli.commands.export import export
from openmle.cli.commands.predict import predict
from openmle.cli.commands.priors import priors
from openmle.cli.commands.report import report
from openmle.cli.commands.revisions import revisions
from openmle.cli.commands.search import resume, search
from openmle.cli.commands.show import show
from openmle.cli.commands.steering import add, logs, stop, tell
from openmle.cli.commands.task import task
from openmle.cli.commands.traces import traces
from openmle.cli.commands.train import train
from openmle.cli.commands.tune import tune
from openmle.reports.terminal import say
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.system.environ import library_environment
from openmle_gym.system.logs import reporting


@click.group(
    commands=[
        search,
        resume,
        tell,
        add,
        stop,
        logs,
        show,
        report,
        predict,
        export,
        evaluate,
        doctor,
        task,
        ablate,
        tune,
        revisions,
        priors,
        traces,
        train,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="openmle")
def openmle() -> None:
    """Search for machine-learning programs by evolution.

    \b
    Example:
      openmle search train.csv --target price --test test.csv --budget 5m --out run
    """
    click.get_current_context().with_resource(reporting(say))


def main() -> None:
    """Run the command. Exits with 2 for bad input, and with 1 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names in the data may be beyond the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with library_environment():
            sys.exit(openmle(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except InputError as error:
        _fail(str(error), 2)
    except (InfrastructureError, OSError, sqlite3.OperationalError) as error:
        _fail(str(error), 1)
    except click.Abort:
        _fail("interrupted", 1)


def _fail(message: str, code: int) -> None:
    say(f"openmle: {' '.join(message.splitlines())}")
    sys.exit(code)
