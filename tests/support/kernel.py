"""A real Jupyter kernel, and what a notebook would show of its cells."""

import json
import os
import tempfile
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, field

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

PATIENCE_S = 180


@dataclass
class Cell:
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    """For each displayed output, all that it has shown in turn, by MIME type."""
    error: str | None = None
    """The exception's class."""
    traceback: str = ""


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, code, interrupt_when=lambda cell: False):
        """`interrupt_when` is asked after each output, until it is true."""
        cell, places, is_interrupted = Cell(), {}, False

        def collect(message):
            nonlocal is_interrupted
            content = message["content"]
            display_id = content.get("transient", {}).get("display_id")
            match message["msg_type"]:
                case "stream":
                    setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
                case "display_data" | "execute_result":
                    places[display_id] = [content["data"]]
                    cell.displays.append(places[display_id])
                case "update_display_data":
                    places[display_id].append(content["data"])
                case "error":
                    cell.error, cell.traceback = content["ename"], "\n".join(content["traceback"])
            if not is_interrupted and interrupt_when(cell):
                is_interrupted = True
                self._manager.interrupt_kernel()

        self._client.execute_interactive(
            textwrap.dedent(code), output_hook=collect, stop_on_error=False, timeout=PATIENCE_S
        )
        return cell

    def ok(self, code):
        cell = self.run(code)
        assert cell.error is None, cell.stderr + cell.traceback
        return cell

    def value(self, expression):
        """It must be made of JSON's types."""
        return json.loads(self.ok(f"print(__import__('json').dumps({expression}))").stdout)


@contextmanager
def started_kernel(folder, env):
    """Of this interpreter, with none of the user's profiles or kernels."""
    with tempfile.TemporaryDirectory() as home:  # A socket's path must be short.
        manager = KernelManager(
            transport="ipc",
            ip=os.path.join(home, "socket"),
            connection_file=os.path.join(home, "kernel.json"),
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        )
        manager.start_kernel(cwd=folder, env=env | {"IPYTHONDIR": home})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(PATIENCE_S)
            kernel = Kernel(manager, client)
            kernel.ok("%colors nocolor")
            yield kernel
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
