"""python -m hugefirst is the hugefirst command, and install-kernel."""
import os
import signal
import sys

from ._command import find_command


def main() -> None:
    if sys.argv[1:2] == ["install-kernel"]:
        from ._kernel import install
        return install(sys.argv[2:])
    command = find_command()
    # Python ignores these, and a program that the command starts would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, [command, *sys.argv[1:]])


try:
    main()
except OSError as error:
    sys.exit(f"hugefirst: {error}")
