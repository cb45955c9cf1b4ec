"""What a layer's Triton kernels cost, counted without a GPU."""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from gen_ops.gpu import launch
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime.interpreter import interpreter_builder


def traffic(run, size):
    """The most times that `run` reads, and writes, an array of that size, in a GPU's tiles."""
    seen, arrays, real_run = {"load": [], "store": []}, {}, launch.Launch.run

    def noting_arrays(self, device):
        arrays.update({x.data_ptr(): x for x in self.arrays if x.numel() == size})
        real_run(self, device)

    def noting(kind, place_of_mask):
        real = getattr(interpreter_builder, name := f"create_masked_{kind}")

        def step(*arguments):
            seen[kind].append(arguments[0].data[arguments[place_of_mask].data])
            return real(*arguments)

        return mock.patch.object(interpreter_builder, name, step)

    with (
        mock.patch.object(launch, "INTERPRETER", launch.GPU),
        mock.patch.object(launch.Launch, "run", noting_arrays),
        noting("load", 1),
        noting("store", 2),
    ):
        run()
    return [
        max(sum(((a >= x) & (a < x + y.nbytes)).sum() for a in found) for x, y in arrays.items())
        / size
        for found in seen.values()
    ]


def registers(each):
    """A thread's registers on sm_90, and what it spills: bytes there, and registers on gfx942."""
    with tempfile.TemporaryDirectory() as folder:
        (ptx := Path(folder, "kernel.ptx")).write_text(each.compile("sm_90").asm["ptx"])
        command = [get_ptxas(90).path, "-v", "--fmad=false", "--gpu-name=sm_90a", ptx]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    spilled = re.findall(r"(\d+) bytes spill stores", report.stderr)
    spilled += re.findall(r"\.vgpr_spill_count: +(\d+)", each.compile("gfx942").asm["amdgcn"])
    return int(re.findall(r"Used (\d+) registers", report.stderr)[0]), sum(map(int, spilled))
