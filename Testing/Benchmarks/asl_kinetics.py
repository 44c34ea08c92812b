"""Measure the errors of the kinetic fit on simulated heads.

Usage: python Testing/Benchmarks/asl_kinetics.py [SEED]
"""

import sys
from pathlib import Path

import numpy as np
from common import print_table

from spinscout.asl.measurement import measure_series

sys.path.append(str(Path(__file__).parents[1]))
from Unit.asl.heads import SimulatedHead, simulate_multi_pld

PLDS_S = [0.5, 0.9, 1.3, 1.7, 2.1, 2.5]
CASES = {
    "pCASL, label T1 1.3 s": (PLDS_S, {}),
    "pCASL, label T1 1.65 s": (PLDS_S, {"label_t1_s": 1.65}),
    "pCASL, 4 times the noise": (PLDS_S, {"noise": 2}),
    "pCASL, 4 times the noise, label T1 1.5 s": (PLDS_S, {"noise": 2, "label_t1_s": 1.5}),
    "2D pCASL, PLDs of 0.25-1.5 s": ([0.25, 0.5, 0.75, 1, 1.25, 1.5], {"slice_time_s": 0.03}),
    "3D pCASL, PLDs of 0.25-1.5 s": ([0.25, 0.5, 0.75, 1, 1.25, 1.5], {}),
    "pCASL, 1% arterial blood in a tenth of the voxels": (PLDS_S, {"arterial_fraction": 0.01}),
    "PASL, 10 inversion times": ([0.3 * step for step in range(1, 11)], {"is_pulsed": True}),
}

if __name__ == "__main__":
    table = []
    for seed, (name, (plds_s, options)) in enumerate(CASES.items(), int(sys.argv[1]) if sys.argv[1:] else 700):
        head = SimulatedHead(seed)
        series, att_s = simulate_multi_pld(head, plds_s, **options)
        measurement, maps = measure_series(series)
        grey_mask = (head.cbf > 0.7 * head.grey_cbf) & np.isfinite(maps.att.data + maps.perfusion.data)
        pairs = ((maps.perfusion.data, head.cbf), (maps.att.data, att_s))
        errors = [f"{fitted[grey_mask].mean() / truth[grey_mask].mean() - 1:+.1%}" for fitted, truth in pairs]
        table.append([name, *errors, measurement.diagnostics[0].message.partition("T1 of ")[2][:4]])
    print_table("Error of the grey-matter mean", ["Simulation", "CBF", "ATT", "Fitted T1 (s)"], table)
