"""An sccache-dist scheduler, two servers and a client, which listen on loopback alone."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120


class Running(NamedTuple):
    pid: int
    program: str
    cpu: float  # seconds, so far


@dataclass(frozen=True)
class Server:
    address: str
    process: subprocess.Popen[bytes]

    def sandboxed(self) -> list[Running]:
        """What runs for its jobs now: a server starts nothing else."""
        return list(_descendants(self.process.pid))


@dataclass(frozen=True)
class Cluster:
    servers: tuple[Server, ...]
    environment: Mapping[str, str]  # in which `sccache` is this client

    def statistics(self) -> dict[str, Any]:
        return self._ask("--show-stats", "--stats-format=json")["stats"]

    def is_ready(self) -> bool:
        status = self._ask("--dist-status").get("SchedulerStatus")
        return bool(status) and status[1]["num_servers"] == len(self.servers)

    def _ask(self, *flags: str) -> dict[str, Any]:
        return json.loads(subprocess.check_output(["sccache", *flags], env=self.environment))


def require_sandbox(scratch: Path) -> str:
    """Tries what a server does for each job, since sccache would quietly compile locally."""
    if os.geteuid():
        raise SystemExit("sccache-dist's servers run only as root")
    if not (bwrap := shutil.which("bwrap")):
        raise SystemExit("sccache-dist's servers need bwrap; install bubblewrap")
    for name in ("lower", "upper", "work", "merged"):
        (scratch / name).mkdir()
    layers = "lowerdir=lower,upperdir=upper,workdir=work"
    namespaces = (f"--unshare-{each}" for each in ("user", "cgroup", "ipc", "pid", "net", "uts"))
    trials = (
        ["unshare", "--mount", "mount", "-t", "overlay", "-o", layers, "overlay", "merged"],
        [bwrap, *namespaces, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"],
    )
    for trial in trials:
        done = subprocess.run(trial, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            reason = done.stderr.strip()
            raise SystemExit(f"this machine does not allow sccache-dist's sandbox: {reason}")
    return bwrap


@contextmanager
def running_cluster(scratch: Path, logs: Path, bwrap: str) -> Iterator[Cluster]:
    # No cache or proxy of the user's is reached. Servers run any command, so the tokens are secret.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("SCCACHE_") or name.lower().endswith("_proxy"))
    } | {
        "SCCACHE_CONF": str(scratch / "client.toml"),
        "SCCACHE_CACHED_CONF": str(scratch / "client-state.toml"),
        "SCCACHE_DIR": str(scratch / "client-cache"),
        "SCCACHE_SERVER_UDS": str(scratch / "client.socket"),
        "SCCACHE_IDLE_TIMEOUT": "0",
    }
    of_clients, of_servers = ({"type": "token", "token": secrets.token_hex()} for _ in range(2))
    ports = _free_ports(3)
    scheduler, *addresses = (f"{_LOOPBACK}:{port}" for port in ports)

    with ExitStack() as stack:

        def start(name: str, command: list[str], **settings: str) -> subprocess.Popen[bytes]:
            log = stack.enter_context((logs / f"{name}.log").open("wb"))
            foreground = environment | {"SCCACHE_NO_DAEMON": "1", "SCCACHE_LOG": "info"} | settings
            process = subprocess.Popen(command, env=foreground, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def serve(name: str, role: str, config: dict[str, object]) -> subprocess.Popen[bytes]:
            (file := scratch / f"{name}.toml").write_text(tomli_w.dumps(config))
            return start(name, ["sccache-dist", role, "--config", str(file)])

        auth = {"client_auth": of_clients, "server_auth": of_servers}
        serve("scheduler", "scheduler", {"public_addr": scheduler, **auth})
        _wait_until(lambda: _listens(ports[0]), f"the scheduler does not listen; see {logs}")
        servers = []
        for number, address in enumerate(addresses, 1):
            folder = scratch / f"server{number}"
            folder.mkdir()
            config = {
                "public_addr": address,
                "bind_address": address,
                "scheduler_url": f"http://{scheduler}",
                "scheduler_auth": of_servers,
                "cache_dir": f"{folder}/toolchains",
                "builder": {"type": "overlay", "build_dir": f"{folder}/build", "bwrap_path": bwrap},
            }
            servers.append(Server(address, serve(folder.name, "server", config)))

        dist = {"scheduler_url": f"http://{scheduler}", "auth": of_clients}
        dist["cache_dir"] = str(scratch / "client-toolchains")
        (scratch / "client.toml").write_text(tomli_w.dumps({"dist": dist}))
        start("client", ["sccache"], SCCACHE_START_SERVER="1")
        _wait_until((scratch / "client.socket").exists, f"the client does not listen; see {logs}")
        cluster = Cluster(tuple(servers), environment)
        _wait_until(cluster.is_ready, f"the scheduler does not see both servers; see {logs}")
        yield cluster


def _descendants(pid: int) -> Iterator[Running]:
    with suppress(OSError):  # of a process that has just ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (thread / "children").read_text().split()):
                name, _, rest = Path(f"/proc/{child}/stat").read_text().rpartition(")")
                ticks = sum(map(int, rest.split()[11:13]))
                yield Running(child, name.partition("(")[2], ticks / os.sysconf("SC_CLK_TCK"))
                yield from _descendants(child)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0


def _wait_until(holds: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(otherwise)
        time.sleep(0.2)
