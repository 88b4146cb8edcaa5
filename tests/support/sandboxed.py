"""Runs a command in the sandbox, without TensorFlow, and then prints what was blocked.

sandboxed.py [--network] COMMAND...
"""

import os
import sys
import tempfile

from distcheck.conformance.processes import folders
from distcheck.conformance.processes.sandbox import caches, entering
from distcheck.conformance.processes.sandbox.downloads import DownloadProxy
from distcheck.conformance.processes.sandbox.settings import BlockedList, Sandbox


def main(command):
    folder, sandbox = tempfile.mkdtemp(), Sandbox(program=__file__)
    made = caches.make(sandbox.program)
    if command[0] == "--network":
        del command[0]
    else:
        sandbox.downloads = DownloadProxy(folder).folder
    if (child := os.fork()) == 0:
        entering.enter(sandbox, folder, [])
        os.execvp(command[0], command)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for item in BlockedList(folder).read():
        print("blocked:", item.what)
    folders.remove(folder)
    caches.remove_unused(made)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
