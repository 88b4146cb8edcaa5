"""The sandbox, in which a user's program can change no file and send nothing.

It has three parts. docs/sandbox.md says what they guarantee.

1. The *guard* makes the kernel refuse every write outside a few open folders. It is Landlock
   (`landlock`), or else a mount namespace in which all is read-only (`read_only`).
2. The *broker* is the program's parent process, and sees its system calls (`calls`) before the
   kernel acts on them. It leads writes into a copy-on-write `view`, so that the program still runs
   (`file_calls`), and it refuses connections (`network_calls`). It is under the guard itself, so a
   mistake in the view can break a run, but cannot harm a file.
3. A proxy outside the sandbox serves the program's plain `downloads`.

`entering` puts them together.
"""
