"""Submits a framewarden job file to OpenCue, and prints the new job's name."""

import argparse
import math
import re
import shlex
import sys
import tomllib
from pathlib import Path

import outline
import outline.cuerun
from outline.modules.shell import Shell, ShellCommand

MIB = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}
MINUTES = {"s": 1 / 60, "m": 1, "h": 60, "d": 24 * 60}


def amount(text, units):
    """Adds up a text such as 1h30m, and rounds up. A unit goes by its first letter."""
    parts = re.findall(r"([\d.]+) *([a-z]*)", text.lower())
    if not parts or any(unit[:1] not in units or unit == "ms" for _, unit in parts):
        sys.exit(f"cannot read {text!r}; give a number with one of the units {', '.join(units)}")
    return math.ceil(sum(float(number) * units[unit[0]] for number, unit in parts))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("--show", required=True, help="a show that Cuebot knows")
parser.add_argument("--priority", type=int, default=1, help="higher goes first")
parser.add_argument("--then", metavar="COMMAND", help="runs once every frame has passed")
options = parser.parse_args()

# Each key is taken out as it is used, so that the rest can be named.
keys = tomllib.loads(options.file.read_text())
name = keys.pop("name", options.file.stem)
directory = (options.file.parent / Path(keys.pop("directory", ".")).expanduser()).resolve()
command = keys.pop("command")
if isinstance(command, list):
    command = command[0] if len(command) == 1 else shlex.join(command)
if "image" in keys or command.startswith("#!"):
    sys.exit("a job with an image or a #! line would run differently; start those in the command")

settings = {"cores": keys.pop("cores", 1), "env": {}}
for variable, value in keys.pop("env", {}).items():
    settings["env"][variable] = str(value)
if "memory" in keys:
    settings["memory"] = f"{amount(keys.pop('memory'), MIB)}m"
render_settings = {key: keys.pop(key) for key in ("chunk", "gpus", "threadable") if key in keys}
for key, theirs in ("timeout", "timeout"), ("llu-timeout", "timeout_llu"):
    if key in keys:
        render_settings[theirs] = amount(keys.pop(key), MINUTES)

# Cuebot gives a frame no working directory.
enter = f"cd {shlex.quote(str(directory))} || exit\n"
frames = str(keys.pop("frames", 1))
job = outline.Outline(name, show=options.show, shot=name, frame_range=frames)
render = Shell("render", command=[enter + command], **settings, **render_settings)
job.add_layer(render)
if options.then:
    then = ShellCommand("then", command=[enter + options.then], **settings)
    job.add_layer(then)
    then.depend_all(render)

retries = keys.pop("retries", 1)
if keys:
    print("Left out:", ", ".join(keys), file=sys.stderr)
launched = outline.cuerun.launch(
    job, use_pycuerun=False, priority=options.priority, maxretries=retries
)
print(launched[0].name())
