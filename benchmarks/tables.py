"""Markdown tables, printed a row at a time."""

import platform
import re
from pathlib import Path
from statistics import geometric_mean, median


def processor():
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = " (AVX-512)" if "avx512f" in text else " (AVX2)" if "avx2" in text else ""
    return (name[1] if name else platform.processor()) + vectors


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(columns):
    print(f"{processor()}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def summary(ratios):
    return f"{geometric_mean(ratios):.1f} (median {median(ratios):.1f}, lowest {min(ratios):.1f})"
