"""A real S3 server on the loopback address: seaweedfs, behind a relay that adds latency or faults."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

KEY, SECRET = "dummy-access-key", "dummy-secret-key"
BUCKET = "data"

_HOST = "127.0.0.1"
_CONTROLS = np.dtype(
    [(name, "i8") for name in ("delay_ms", "failures", "requests", "bytes", "waiting", "most_waiting")]
)
_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclass(frozen=True)
class Store:
    direct: Any
    """An s3fs client that goes round the relay."""
    relay: Any
    """Set `delay_ms`, or the number of `failures` to come. It counts `requests`, `bytes`, and the `most_waiting`."""

    def upload(self, path: Path, name: str) -> str:
        files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
        keys = [f"{BUCKET}/{name}/{file.relative_to(path)}".removesuffix("/.") for file in files]
        self.direct.pipe({key: file.read_bytes() for key, file in zip(keys, files, strict=True)}, batch_size=16)
        return f"s3://{BUCKET}/{name}"


@contextmanager
def running_store() -> Iterator[Store]:
    """Meanwhile the environment leads every client to the relay, and to nothing else."""
    import s3fs

    if (weed := shutil.which("weed")) is None:
        raise RuntimeError("There is no `weed` on the PATH. Install conda-forge's seaweedfs, as .ci/run does.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3-")))
        *ports, relay_port = _free_ports(9)
        controls = np.memmap(folder / "controls", _CONTROLS, "w+", shape=1)
        stack.enter_context(mock.patch.dict(os.environ, _environment(relay_port), clear=True))
        log = stack.enter_context((folder / "log").open("wb"))
        relay = [sys.executable, __file__, str(relay_port), str(ports[0]), str(folder / "controls")]
        for command in (_server(weed, folder, ports), relay):
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
        direct = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=f"http://{_HOST}:{ports[0]}",
            use_listings_cache=False,
            config_kwargs={"retries": {"max_attempts": 8}},  # a server that has just started fails some uploads
        )
        _await_bucket(direct, ports[0], folder / "log")
        yield Store(direct, controls[0])


def _environment(port: int) -> dict[str, str]:
    others = ("AWS_", "FSSPEC_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(others)}
    return kept | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://{_HOST}:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": _HOST,
        "no_proxy": _HOST,
    }


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


def _server(weed: str, folder: Path, ports: list[int]) -> list[str]:
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    options = dict(zip(names, ports, strict=True)) | {
        "dir": folder,
        "ip": _HOST,
        "ip.bind": _HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
    }
    return [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


def _await_bucket(client: Any, port: int, log: Path) -> None:
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError):
            socket.create_connection((_HOST, port)).close()
            client.makedirs(BUCKET, exist_ok=True)
            client.pipe(f"{BUCKET}/ready", b"yes")
            return
        time.sleep(0.2)
    raise RuntimeError(f"seaweedfs did not start:\n{log.read_text()[-2000:]}")


async def _relay(port: int, server_port: int, controls: Any) -> None:
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, back: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while content := await reader.read(1 << 20):
                if content.startswith((b"GET /", b"HEAD /")) and not await admitted():
                    back.write(_UNAVAILABLE)
                    break
                controls["bytes"] += len(content)
                writer.write(content)
                await writer.drain()
        writer.close()

    async def admitted() -> bool:
        controls["requests"] += 1
        controls["waiting"] += 1
        controls["most_waiting"] = max(controls["most_waiting"], controls["waiting"])
        await asyncio.sleep(controls["delay_ms"] / 1000)
        controls["waiting"] -= 1
        fails = controls["failures"] > 0
        controls["failures"] -= fails
        return not fails

    async def serve(client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        server_in, server_out = await asyncio.open_connection(_HOST, server_port, limit=1 << 20)
        await asyncio.gather(forward(client_in, server_out, client_out), forward(server_in, client_out, server_out))

    await (await asyncio.start_server(serve, _HOST, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), int(sys.argv[2]), np.memmap(sys.argv[3], _CONTROLS, "r+")[0]))
