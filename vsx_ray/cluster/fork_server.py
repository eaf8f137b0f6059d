"""A process that imports the libraries once, and forks a copy of itself for each process that needs them.

A small sweep has a dozen Ray workers, and would otherwise spend most of its time importing in each. The driver
cannot do the forking, since it has threads and may be a user's program that has used CUDA.
"""

import gc
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Client, Connection, wait
from typing import Any, NoReturn

import cloudpickle

from vsx_ray import progress
from vsx_ray.cluster import ray_compat

_FOR_RAY = ("ray.data", "ray.train", "ray.tune", "vsx_ray.cluster.tune", "vsx_ray.cluster.dispatcher")


class ForkServer:
    def __init__(self, address: str) -> None:
        self.address = address

    def call(self, function: Callable[[], None], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Runs `function` in a fork, shows its progress here, and raises what it raises."""
        counters: dict[str, progress.Counter] = {}
        try:
            with Client(self.address) as fork:
                meanwhile()
                fork.send(cloudpickle.dumps(function))
                while isinstance(message := fork.recv(), tuple):
                    stage, unit, done, total = message
                    counters[stage] = counters.get(stage) or progress.Counter(stage, unit)
                    counters[stage].update(done, total)
        except ConnectionError, EOFError:
            return function()
        if message:
            raise cloudpickle.loads(message)
        return None


@contextmanager
def started(environment: Mapping[str, str], for_workers: bool) -> Iterator[ForkServer | None]:
    """Yields at once, while the server imports. None where there can be no server."""
    with tempfile.TemporaryDirectory(prefix="vsx-fork-") as folder:
        address = f"{folder}/socket"
        # Elsewhere, system libraries do not survive a fork. A socket's path is limited to 107 bytes.
        if sys.platform != "linux" or len(os.fsencode(address)) > 107:
            yield None
            return
        # With one thread, no library starts a pool that a fork would lose. Each worker sets its own number.
        settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
        with socket.create_server(address, family=socket.AF_UNIX, backlog=1024) as listener:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(int(for_workers))],
                env=os.environ | environment | settings,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                process_group=0,  # Ctrl-C is for the driver, which ends the workers in order
            )
        with server:
            try:
                yield ForkServer(address)
            finally:
                server.kill()


def _serve(listener: socket.socket, for_workers: bool) -> None:
    """Returns when the driver has gone. The forks end with this process."""
    gc.disable()
    # Importing these may start CUDA, which a fork cannot use and which would then see every GPU.
    has_gpus = ray_compat.has_gpus_here()
    if not has_gpus:
        os.environ["DS_ACCELERATOR"] = "cpu"
    _import(["torch"] if has_gpus else ["vsx_ray.models.rows"])
    # The rows are checked while the rest is imported.
    if wait([listener], timeout=0):
        _fork(listener)
    if for_workers:
        _import(_FOR_RAY)
    if for_workers and not has_gpus:
        _import(["ray.train.torch", "vsx_ray.models.nf4", "vsx_ray.models.local", "vsx_ray.training.loop"])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then clears away the forks that end
    while wait([listener, sys.stdin.fileno()]) == [listener]:
        _fork(listener)


def _import(modules: Sequence[str]) -> None:
    try:
        for module in modules:
            import_module(module)
    except Exception:  # The worker that needs it fails in the same way, and that reaches the user.
        logging.getLogger(__name__).exception("An import failed")


def _fork(listener: socket.socket) -> None:
    with Connection(listener.accept()[0].detach()) as client:
        gc.freeze()
        if os.fork() == 0:
            listener.close()
            _answer(client)


def _answer(client: Connection) -> NoReturn:
    status = 1
    try:
        ray_compat.end_with_parent()
        os.setpgid(0, 0)  # Ray ends a worker's whole process group
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.set_threshold(100_000)
        gc.enable()
        request: Any = client.recv()
        if isinstance(request, bytes):
            client.send(_call(request, client))
        else:
            arguments, environment = request
            os.environ.clear()
            os.environ.update(environment)
            client.send(None)
            ray_compat.become_worker(arguments)
        status = 0
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 0
    except BaseException:
        traceback.print_exc()
    finally:
        # Never back into the server's loop, and without the seconds that unloading torch takes.
        os._exit(status)


def _call(pickled: bytes, client: Connection) -> bytes | None:
    """What the function raised, if anything."""
    try:
        with progress.relayed(client.send):
            cloudpickle.loads(pickled)()
    except Exception as error:
        traceback.print_exc()
        return cloudpickle.dumps(error)
    return None


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), for_workers=sys.argv[2] == "1")
    os._exit(0)
