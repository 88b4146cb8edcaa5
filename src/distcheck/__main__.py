"""`python -m distcheck`, which does the same as the `distcheck` command."""

import sys

if __name__ == "__main__":
    # `-m` puts the working folder first on the path, unless Python was given -P or -I. A user's
    # random.py there would then replace the module that distcheck imports.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]

    from distcheck.conformance.cli import main

    sys.exit(main())
