"""Runs the kernel workloads against scikit-learn and oneDAL, and prints a Markdown table."""

import argparse
from pathlib import Path

from benchmarks.chart import draw_ratios
from benchmarks.tables import print_header, print_row, processor, summary
from benchmarks.timing import OURS, PEERS, in_own_process, measure
from benchmarks.workloads import UNSEEN, WORKLOADS

TOL = 1e-3
GROUPS = {
    "the eleven SVC workloads": list(WORKLOADS)[:11],
    "all fourteen": WORKLOADS,
    "the unseen data": UNSEEN,
}
EVERY = WORKLOADS | UNSEEN
COLUMNS = (
    "workload",
    "fit, s",
    *PEERS,
    "fit ratio",
    "predict, s",
    "predict ratio",
    "score",
    "peer's score",
    "violation",
)


def peer_cell(result, ours):
    """How many times as long as ours its fit took."""
    if result is None:
        return "stopped"
    return f"{result.fit / ours.fit:.1f}" + ("" if result.is_sound else " unsound")


def compare(name, options):
    """Print one workload's row. Return its two ratios, or None if it has none that count."""
    workload = EVERY[name]
    ours = in_own_process(measure, OURS, workload, options.data)
    peers = [in_own_process(measure, p, workload, options.data, limit=options.limit) for p in PEERS]
    sound = [result for result in peers if result and result.is_sound]
    cells = [name, f"{ours.fit:.3g}", *(peer_cell(result, ours) for result in peers)]
    if not sound or ours.violation > 1.1 * TOL:
        print_row([*cells, "no sound peer" if not sound else f"violation {ours.violation:.2g}"])
        return None
    fastest, predict = min(sound, key=lambda r: r.fit), min(result.predict for result in sound)
    ratios = fastest.fit / ours.fit, predict / ours.predict
    cells += [f"{ratios[0]:.1f}", f"{ours.predict:.2g}", f"{ratios[1]:.1f}"]
    print_row([*cells, f"{ours.score:.4f}", f"{fastest.score:.4f}", f"{ours.violation:.1e}"])
    return ratios


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data files")
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(EVERY)}")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image file")
    parser.add_argument("--limit", type=float, default=90, help="seconds for a peer's process")
    options = parser.parse_args()
    if not options.data.is_dir() or not set(options.names) <= set(EVERY):
        parser.error(f"give a data folder, and then any of: {', '.join(EVERY)}")
    print_header(COLUMNS)
    ratios = {name: compare(name, options) for name in options.names or EVERY}
    for title, names in GROUPS.items():
        if all(ratios.get(name) for name in names):
            fit, predict = (summary([ratios[name][k] for name in names]) for k in (0, 1))
            print(f"\nOver {title}: fit {fit}; predict {predict}")
    if options.chart:
        draw_ratios(
            {name: r for name, r in ratios.items() if r and name in WORKLOADS},
            processor(),
            options.chart,
        )


if __name__ == "__main__":
    main()
