"""Runs the kernel workloads against scikit-learn and oneDAL, and prints a Markdown table."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from benchmarks.chart import draw_ratios
from benchmarks.tables import print_header, print_row, processor
from benchmarks.timing import OURS, PEERS, in_own_process, measure
from benchmarks.workloads import WORKLOADS

TOL = 1e-3
SVC_WORKLOADS = list(WORKLOADS)[:11]
COLUMNS = (
    "workload",
    "fit, s",
    *(f"{peer}, s" for peer in PEERS),
    "fit ratio",
    "predict, s",
    "peer, s",
    "predict ratio",
    "score",
    "peer's score",
    "violation",
)


def peer_cell(result, limit):
    if result is None:
        return f"over {limit:g}"
    return f"{result.fit:.3g}" + ("" if result.is_sound else " unsound")


def compare(name, options):
    """Print one workload's row. Return its two ratios, or None if it has none that count."""
    workload = WORKLOADS[name]
    ours = in_own_process(measure, OURS, workload, options.data)
    peers = [in_own_process(measure, p, workload, options.data, limit=options.limit) for p in PEERS]
    sound = [result for result in peers if result and result.is_sound]
    cells = [name, f"{ours.fit:.3g}", *(peer_cell(result, options.limit) for result in peers)]
    if not sound or ours.violation > 1.1 * TOL:
        print_row([*cells, "no sound peer" if not sound else f"violation {ours.violation:.2g}"])
        return None
    fastest, predict = min(sound, key=lambda r: r.fit), min(result.predict for result in sound)
    ratios = fastest.fit / ours.fit, predict / ours.predict
    cells += [f"{ratios[0]:.1f}", f"{ours.predict:.2g}", f"{predict:.2g}", f"{ratios[1]:.1f}"]
    print_row([*cells, f"{ours.score:.4f}", f"{fastest.score:.4f}", f"{ours.violation:.1e}"])
    return ratios


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data files")
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image file")
    parser.add_argument("--limit", type=float, default=90, help="seconds for a peer's process")
    options = parser.parse_args()
    if not options.data.is_dir() or not set(options.names) <= set(WORKLOADS):
        parser.error(f"give a data folder, and then any of: {', '.join(WORKLOADS)}")
    print_header(COLUMNS)
    ratios = {name: compare(name, options) for name in options.names or WORKLOADS}
    for title, names in (("the eleven SVC workloads", SVC_WORKLOADS), ("all", list(ratios))):
        if all(ratios.get(name) for name in names):
            fit, predict = (geometric_mean(ratios[name][k] for name in names) for k in (0, 1))
            print(f"\nGeometric mean over {title}: fit {fit:.1f}, predict {predict:.1f}")
    if options.chart:
        draw_ratios({name: r for name, r in ratios.items() if r}, processor(), options.chart)


if __name__ == "__main__":
    main()
