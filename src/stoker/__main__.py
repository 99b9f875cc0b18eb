"""`python -m stoker`, which is the same as the installed `stoker` command."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # the current folder, which may be a run that somebody sent

    from stoker.app.cli import main

    main()
