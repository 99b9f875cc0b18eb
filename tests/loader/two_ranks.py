import json
import multiprocessing
import socket


def on_two_ranks(work, folder):
    """`work(rank, port, folder)` writes a dict to `RANK.json`. The result has both ranks' values for each key."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    context = multiprocessing.get_context("forkserver")
    ranks = [context.Process(target=work, args=(rank, port, folder)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(200)
        rank.kill()
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    return {name: (first[name], second[name]) for name in first}
