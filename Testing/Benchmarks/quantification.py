"""The tables of docs/quantification.md: the solver's error, the fit's accuracy, real tubes, and speed.

    python Testing/Benchmarks/quantification.py [solver] [tubes] [arginine] [speed] [--seed N] [--challenge DIR]

DIR is a checkout of github.com/pulseq-cest/BMsim_challenge. Run it with Testing on PYTHONPATH.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from bmctool.parameters.CESTPool import CESTPool
from bmctool.parameters.MTPool import MTPool
from bmctool.parameters.Parameters import Parameters
from common import get_data_directory, print_table
from scipy.linalg import expm
from scipy.optimize import least_squares
from Unit.cest.quantification import tubes
from Unit.cest.quantification.tubes import Tube

import spinscout as ss
from spinscout.io.exam.pulse_sequence import convert_sequence
from spinscout.io.pulseq import load_pulseq
from spinscout.physics.bloch_mcconnell import Pool, SpinSystem, convert_system
from spinscout.physics.propagation import propagate_schedule
from spinscout.physics.schedule import FULL_RECOVERY_S

ALL_MAPS = ("t1_map_s", "t2_map_s", "b0_map_ppm", "b1_map")
TUBE_COUNT = 12
CHALLENGE_CASES = "case_[4-8]"  # cases 1 to 3 store millions of samples per pulse, which pypulseq reads very slowly
CHALLENGE_FRAME_STEP = 25  # BMCTool takes many minutes for all frames
AUTHORS_ARGININE = {1: (220, 55), 2: (370, 55), 3: (170, 50)}  # label: (1/s, mM), from their dictionary


def select_frames(path, step):
    """Return a sequence with every `step`-th frame of a Pulseq file."""
    sequence = load_pulseq(path)
    frame = 0
    blocks = []
    for index, events in sequence.block_events.items():
        if frame % step == 0:
            blocks.append((events, sequence.block_durations[index]))
        frame += bool(events[5])  # its ADC event
    sequence.block_events = {index: events for index, (events, _) in enumerate(blocks, 1)}
    sequence.block_durations = {index: duration_s for index, (_, duration_s) in enumerate(blocks, 1)}
    sequence.set_definition("offsets_ppm", sequence.definitions["offsets_ppm"][::step])
    return sequence


def measure_solver_error(challenge_directory):
    """Solve the challenge's cases from their own files, and compare with BMCTool."""
    rows = []
    for directory in sorted(challenge_directory.glob(CHALLENGE_CASES), reverse=True):
        path = next(iter([*directory.glob("*_v140.seq"), *directory.glob("*_create_seq.seq")]))
        parameters = Parameters.from_yaml(next(directory.glob("*.yaml")))
        pools = tuple(Pool(pool.dw, pool.f, pool.k, 1 / pool.r2, 1 / pool.r1) for pool in parameters.cest_pools)
        system = SpinSystem(1 / parameters.water_pool.r1, 1 / parameters.water_pool.r2, pools)
        sequence = select_frames(path, CHALLENGE_FRAME_STEP)
        schedule = convert_sequence(sequence)
        schedule = replace(schedule, recovery_s=np.full(schedule.frame_count, FULL_RECOVERY_S))
        spins = convert_system(system, parameters.system.gamma * parameters.system.b0)
        values = propagate_schedule(spins, schedule, use_kernel=True)[0].numpy()
        error = np.abs(values - tubes.simulate_sequence(parameters, sequence)).max()
        print(directory.name, error, flush=True)
        rows.append((directory.name, 1 + len(pools), int(schedule.pulse_counts.max()), len(schedule.envelope), error))
    print_table("Largest difference from BMCTool", ("Case", "Pools", "Pulses", "Segments", "Z"), rows)


def draw_tubes(generator, rates_per_s=(100, 1500), concentrations_mm=(20, 100), has_fields=False, **values):
    """Draw tubes whose nuisance parameters vary too."""

    def draw_log_uniform(low, high):
        return float(np.exp(generator.uniform(np.log(low), np.log(high))))

    return [
        Tube(
            **{
                "rate_per_s": draw_log_uniform(*rates_per_s),
                "concentration_mm": draw_log_uniform(*concentrations_mm),
                "solute_t2_s": draw_log_uniform(0.015, 0.1),
                "t1_s": generator.uniform(2, 3.5),
                "t2_s": draw_log_uniform(0.3, 1.8),
                "water_ppm": generator.normal(0, 0.05),
                "relative_b1": generator.uniform(0.9, 1.1) if has_fields else 1,
            }
            | values
        )
        for _ in range(TUBE_COUNT)
    ]


def score_fit(label, exchange, truth, prefix="s"):
    """Return the largest error of a tube's median, the median error of a voxel, and the coverage."""
    row = [label]
    for quantity, attribute in (("rate", "rate_per_s"), ("mm", "concentration_mm")):
        name = f"{prefix}_{quantity}"
        if name not in exchange:
            row += ["withheld"] * 4
            continue
        expected = np.array([[getattr(tube, attribute)] for tube in truth])
        values, errors = exchange[name].data[..., 0], exchange[f"{name}_se"].data[..., 0]
        is_valid = np.isfinite(values)
        relative_errors = (values / expected - 1)[is_valid.mean(axis=1) > 0.5]
        coverage = (np.abs(values - expected) <= 1.96 * errors)[is_valid].mean()
        figures = (np.abs(np.nanmedian(relative_errors, axis=1)).max(), np.nanmedian(np.abs(relative_errors)))
        row += [f"{figure:.1%}" for figure in (*figures, coverage)] + [f"{is_valid.mean():.0%}"]
    return row


def measure_accuracy(seed):
    generator = np.random.default_rng(seed)
    sweeps = tubes.create_sweeps()
    dense_sweeps = tubes.create_sweeps((0.6, 1.2, 1.8, 2.4, 3.2, 4), np.r_[-2.1:-1.69:0.05, 1.7:2.11:0.05], time_s=6.0)
    times = tubes.create_sweeps((2, 2, 2), time_s=np.repeat([0.6, 1.5, 4], 34))
    tissue = {
        "t1_s": 1.8,
        "t2_s": 0.05,
        "mt": MTPool(t1=1, t2=4e-5, k=30, f=0.08, dw=-2, lineshape="Lorentzian"),
        "other_pools": (CESTPool(t1=1, t2=0.03, k=60, f=0.002, dw=3.5),),
    }
    wide_offsets_ppm = np.r_[-40, -20, -10, np.linspace(-5, 5, 41), 10, 20, 40]
    arginine = {"shift_ppm": 3, "proton_count": 3, "rates_per_s": (100, 800)}
    creatine = {"solutes": ["s:1.9:4"]}
    cases = (
        ("4 powers, 9.4 T, no maps", sweeps, {}, (), creatine),
        ("4 powers, all maps", sweeps, {"has_fields": True}, ALL_MAPS, creatine),
        ("4 powers, 3 T, no maps", replace(sweeps, field_t=3), {"rates_per_s": (50, 500)}, (), creatine),
        ("4 powers, TR 6 s", replace(sweeps, repetition_time_s=6, flip_angle_degrees=90), {}, (), creatine),
        ("3 times at 2 uT", times, {}, (), creatine),
        ("fingerprinting, all maps", tubes.create_fingerprinting(3), arginine, ALL_MAPS, {"solutes": ["s:3:3"]}),
        (
            "20 block pulses, duty cycle 0.6",
            tubes.create_sweeps((1, 2, 4), duty_cycle=0.6, pulse_count=20),
            {},
            ALL_MAPS,
            creatine,
        ),
        (
            "2 solutes and MT, T1 map",
            tubes.create_sweeps(offsets_ppm=wide_offsets_ppm),
            tissue,
            ("t1_map_s",),
            {"solutes": ["s:1.9:4", "amide:3.5:1"], "mt": "lorentzian"},
        ),
        ("6 powers at +-1.9 ppm, all maps", dense_sweeps, {"has_fields": True}, ALL_MAPS, creatine),
    )
    rows = []
    for label, protocol, tube_options, maps, options in cases:
        truth = draw_tubes(generator, **tube_options)
        exam = tubes.create_exam(truth, protocol, seed=seed, maps=maps)
        exchange = ss.quantify_exchange(exam, motion=False, **options)
        rows.append(score_fit(label, exchange, truth))
        if protocol is dense_sweeps:
            rows += [score_fit(f"the same, {method}", exchange, truth, f"s_{method}") for method in ("quesp", "omega")]
    rows.append(measure_shaped_accuracy(generator, seed))
    columns = [f"{name}: {figure}" for name in ("rate", "mM") for figure in ("tube", "voxel", "coverage", "kept")]
    print_table(f"Tubes from BMCTool, 0.3% noise, seed {seed}", ("Protocol", *columns), rows)


def measure_shaped_accuracy(generator, seed):
    protocol = tubes.create_sweeps((1.5, 3, 6), np.linspace(-3.5, 3.5, 15), field_t=7)
    truth = draw_tubes(generator, water_ppm=0)[:4]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "train.seq"
        tubes.write_pulse_sequence(path, protocol.offsets_ppm, protocol.b1_ut, field_t=7, pulse_count=20)
        signals = [tubes.simulate_sequence(tube.create_parameters(7), path) for tube in truth]
        sequences = [ss.read_pulse_sequence(path)]
    exam = tubes.create_exam(truth, protocol, seed=seed, signals=signals, maps=("t1_map_s",))
    exchange = ss.quantify_exchange(exam, ["s:1.9:4"], sequences=sequences, motion=False)
    return score_fit("20 shaped pulses, 7 T, T1 map", exchange, truth)


def compare_arginine():
    exchange = ss.quantify_exchange(ss.read_exam(get_data_directory() / "arginine"), ["arginine:3:3"])
    rows = []
    for label, expected_values in AUTHORS_ARGININE.items():
        row = [label]
        for name, expected in zip(("arginine_rate", "arginine_mm"), expected_values, strict=True):
            values = exchange[name].values[exchange.frames.labels == label]
            median = np.nanmedian(values)
            row += [median, expected, f"{median / expected - 1:+.0%}", f"{np.isfinite(values).mean():.0%}"]
        rows.append(row)
    columns = [column for unit in ("1/s", "mM") for column in (unit, "authors", "difference", "kept")]
    print_table("L-arginine at 9.4 T", ("Tube", *columns), rows)


def predict_with_scipy(values, protocol):
    """The seven parameters of the product's model, with one matrix exponential per frame."""
    t1_s, t2_s, rate, fraction, solute_t2_s = np.exp(values[:5])
    water_ppm, shift_ppm = values[5:7]
    constant = np.zeros((7, 7))
    constant[:6, :6] = np.kron([[-fraction * rate, rate], [fraction * rate, -rate]], np.eye(3))
    constant[:6, :6] -= np.diag(1 / np.array([t2_s, t2_s, t1_s, solute_t2_s, solute_t2_s, t1_s]))
    constant[[2, 5], 6] = 1 / t1_s, fraction / t1_s
    rad_s_per_ut = 2 * np.pi * tubes.HZ_PER_UT
    precession, nutation = np.zeros((2, 7, 7))
    precession[[1, 4, 0, 3], [0, 3, 1, 4]] = rad_s_per_ut * protocol.field_t * np.array([1, 1, -1, -1])
    nutation[[1, 4, 2, 5], [2, 5, 1, 4]] = rad_s_per_ut * np.array([1, 1, -1, -1])
    constant += precession * np.repeat([water_ppm, water_ppm + shift_ppm, 0], [3, 3, 1])
    state = np.array([0, 0, 1, 0, 0, fraction, 1])
    return np.array(
        [
            expm((constant - offset_ppm * precession + b1_ut * nutation) * protocol.time_s)[2] @ state
            for offset_ppm, b1_ut in zip(protocol.offsets_ppm, protocol.b1_ut, strict=True)
        ]
    )


def measure_speed(seed):
    protocol = tubes.create_sweeps()
    # A short T2 damps water's nutation, so that both methods minimise the same smooth cost.
    truth = draw_tubes(np.random.default_rng(seed), t2_s=0.2)[:8]
    exam = tubes.create_exam(truth, protocol, voxel_count=512, seed=seed)
    ss.quantify_exchange(tubes.create_exam(truth[:1], protocol), ["s:1.9:4"], device="cpu")  # loads the kernels
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    exchange = ss.quantify_exchange(exam, ["s:1.9:4"], device="cpu", motion=False)
    wall_s, cpu_s = time.perf_counter() - wall_start, time.process_time() - cpu_start

    voxels = np.arange(0, 4096, 256)
    start = np.r_[np.log([2, 0.2, 400, 1e-3, 0.04]), 0, 1.9]
    peer_costs = []
    cpu_start = time.process_time()
    for signal in exchange.measured[voxels]:

        def compute_residuals(values, signal=signal):
            prediction = np.abs(predict_with_scipy(values, protocol))
            return prediction * (prediction @ signal) / (prediction @ prediction) - signal

        peer_costs.append(2 * least_squares(compute_residuals, start, ftol=1e-4).cost)
    peer_s = (time.process_time() - cpu_start) / len(voxels)
    costs = ((exchange.measured - exchange.fitted)[voxels] ** 2).sum(axis=1)
    rows = [
        ("SpinScout", 1000 * cpu_s / 4096, cpu_s, wall_s, np.median(costs / peer_costs), peer_s * 4096 / cpu_s),
        ("scipy", 1000 * peer_s, peer_s * 4096, "", 1.0, 1.0),
    ]
    header = ("Method", "CPU ms per voxel", "CPU s", "wall s", "relative cost", "relative speed")
    print_table(f"4,096 voxels, {len(protocol.offsets_ppm)} frames, 7 parameters", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["tubes", "arginine", "speed"])
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--challenge", type=Path)
    arguments = parser.parse_args()
    benchmarks = {
        "solver": lambda: measure_solver_error(arguments.challenge),
        "tubes": lambda: measure_accuracy(arguments.seed),
        "arginine": compare_arginine,
        "speed": lambda: measure_speed(arguments.seed),
    }
    for table in arguments.tables:
        benchmarks[table]()
