"""The sandbox, in which a user's program can change no file and send nothing.

It has three parts. docs/sandbox.md says what they guarantee.

1. The *guard* makes the kernel refuse every write outside a few *passthrough folders*, such as the
   download caches. It is Landlock (`landlock`), or else a read-only mount namespace (`read_only`).
2. The *broker* is the program's parent process, and sees its system calls (`calls`) before the
   kernel acts on them. It redirects writes into a copy-on-write `view`, so that the program still
   runs (`file_calls`), and it refuses connections (`network_calls`). The guard applies to the
   broker too, so a mistake in the view can break a run, but cannot harm a file.
3. An HTTP proxy outside the sandbox serves the program's `downloads`.

`entering` puts them together.
"""
