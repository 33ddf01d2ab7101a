"""Hatchling's hook: it adds the shared libraries to a wheel, or the compiler to a checkout.

A wheel has a library for each instruction set of its platform, whatever this processor can run.
WIDEMARGIN_PLATFORM, such as "macos-aarch64", builds for another platform than this machine's.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parents[1]
SOURCE_FOLDERS = [str(ROOT / "src"), str(ROOT / "tools")]
COMPILER = "llvmlite", "numba", "ziglang"


class MachineCodeHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._libraries = tempfile.TemporaryDirectory()
        if version == "editable":
            pins = self.metadata.build.requires
            build_data["dependencies"] += [line for line in pins if line.startswith(COMPILER)]
            return
        platform = chosen_platform()
        for instruction_set in platform.instruction_sets:
            build_library(platform, instruction_set.name, self._libraries.name)
        build_data["force_include"][self._libraries.name] = "widemargin/libraries"
        build_data["pure_python"] = False
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # which has no stable ABI
            build_data["infer_tag"] = True
        else:
            build_data["tag"] = f"cp311-abi3-{platform.wheel_tag}"

    def finalize(self, version, build_data, artifact_path):
        self._libraries.cleanup()


def chosen_platform():
    sys.path[:0] = SOURCE_FOLDERS
    from widemargin_build.targets import Platform

    name = os.environ.get("WIDEMARGIN_PLATFORM")
    return Platform.named(name) if name else Platform.of_this_machine()


def build_library(platform, instruction_set, folder):
    # Not by PYTHONPATH: where the checkout is installed too, pip takes its folders out of that.
    program = f"""
import runpy, sys
sys.path[:0] = {SOURCE_FOLDERS!r}
runpy.run_module("widemargin_build", run_name="__main__")
"""
    command = [sys.executable, "-c", program, "--platform", str(platform), "--into", folder]
    environment = os.environ | {"WIDEMARGIN_INSTRUCTION_SET": instruction_set}
    subprocess.run(command, env=environment, check=True)
