"""The `stoker` command, except that a sweep's jobs are forked from a server that has imported Lightning.

A sweep starts its jobs with the script that it was started with. As a job, this one hands its arguments, folder,
environment and output to the server, and ends as the forked process does.
"""

import json
import os
import signal
import socket
import sys
from pathlib import Path


def serve(listener):
    import stoker.__main__
    from stoker.app.cli import main

    while True:
        link, _ = listener.accept()
        if os.fork() == 0:
            _, (output,), _, _ = socket.recv_fds(link, 1, 1)
            arguments, folder, environment = json.loads(link.makefile().readline())
            if pid := os.fork():
                link.sendall(f"{pid}\n".encode())
                link.sendall(f"{os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}\n".encode())
                os._exit(0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            sys.modules["__main__"], sys.argv = stoker.__main__, ["stoker", *arguments]
            try:
                main()
            finally:
                sys.stdout.flush()
                os._exit(0)
        link.close()


def hand_over():
    link = socket.socket(socket.AF_UNIX)
    link.connect(os.environ["QUICK_STOKER"])
    socket.send_fds(link, [b"."], [1])
    link.sendall(json.dumps([sys.argv[1:], str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
    replies = link.makefile()
    pid = int(replies.readline())
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
    if (code := int(replies.readline())) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit(code)


if __name__ == "__main__":
    if "hydra.mode=RUN" in sys.argv:
        hand_over()
    from stoker.app.cli import main

    try:
        main()
    finally:
        assert "torch" not in sys.modules, "the sweeping process imported torch"
