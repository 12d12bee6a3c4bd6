"""What the benchmarks' command lines share. Tables go to standard output, as Markdown."""

import argparse
import signal
import sys


def parser_for(benchmark, description):
    # So that the cgroups are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parser = argparse.ArgumentParser(prog=f"run {benchmark}", description=description)
    parser.add_argument("binary", help="the path to framewarden")
    return parser


def add_size(parser, flag, default, meaning):
    parser.add_argument(
        flag, type=positive, default=default, help=f"{meaning} (default: {default})"
    )


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def note(text):
    print(text, file=sys.stderr)


def print_header(columns):
    print()
    print_row(columns)
    print_row("---" for _ in columns)


def print_row(cells):
    print("|", " | ".join(map(show, cells)), "|", flush=True)


def show(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}"
