import numpy as np
import pytest
from bmctool.parameters.CESTPool import CESTPool
from bmctool.parameters.MTPool import MTPool
from bmctool.parameters.Options import Options
from bmctool.parameters.Parameters import Parameters
from bmctool.parameters.System import System
from bmctool.parameters.WaterPool import WaterPool
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T as GAMMA
from spinscout.simulate.bloch import Pool, SpinSystem, saturate
from spinscout.simulate.cest.tissues import STAGES, TISSUES

OFFSETS = np.array([-10, -3.5, -1, -0.1, 0, 0.25, 2, 3.5, 10])


def solve_with_bmctool(system, b1_ut, time_s, field_t, start):
    def get_pool_arguments(pool):
        return {"t1": pool.t1_s, "t2": pool.t2_s, "k": pool.exchange_per_s, "f": pool.fraction, "dw": pool.shift_ppm}

    parameters = Parameters(
        WaterPool(t1=system.t1_s, t2=system.t2_s, f=1),
        [CESTPool(**get_pool_arguments(pool)) for pool in system.pools],
        MTPool(**get_pool_arguments(system.semisolid), lineshape="Lorentzian"),
        System(b0=field_t, gamma=2 * np.pi * GAMMA, b0_inhom=0, rel_b1=1),
        Options(scale=start),
    )
    solver = BlochMcConnellSolver(parameters, 1)
    values = []
    for offset in OFFSETS:
        solver.update_matrix(b1_ut * GAMMA, 0, offset * GAMMA * field_t)
        values.append(solver.solve_equation(parameters.m_vec, time_s)[parameters.mz_loc])
    return values


@pytest.mark.parametrize("tissue", [TISSUES["grey"], TISSUES["csf"], STAGES["2h"].apply_to_tissue(TISSUES["white"])])
@pytest.mark.parametrize(
    "pulse", [(0.7, 2.5, 7.0, 1.0), (2.0, 2.5, 7.0, 0.7), (0.5, 0.5, 3.0, 1.0), (3.7, 0.005, 9.4, 1.0)]
)
def test_agrees_with_bmctool(tissue, pulse):
    np.testing.assert_allclose(
        saturate(tissue.build_spin_system(), OFFSETS, *pulse),
        solve_with_bmctool(tissue.build_spin_system(), *pulse),
        atol=1e-4,
    )


def test_water_alone_reaches_the_steady_state_of_the_bloch_equations():
    t1 = 2.0
    t2 = 0.05
    nutation = 2 * np.pi * GAMMA
    detuning = 2 * np.pi * GAMMA * 7 * OFFSETS
    expected = (1 + (detuning * t2) ** 2) / (1 + (detuning * t2) ** 2 + nutation**2 * t1 * t2)
    np.testing.assert_allclose(saturate(SpinSystem(t1, t2), OFFSETS, 1.0, 60, 7), expected, atol=1e-7)


def test_a_pool_dips_on_its_own_side():
    below, above = saturate(SpinSystem(2, 0.05, (Pool(3.5, 0.001, 50, 0.01),)), np.array([-3.5, 3.5]), 1.0, 3, 7)
    assert above < below - 0.02


def test_acute_acidosis_raises_z_at_the_amide_offset_by_one_to_three_percent():
    healthy, lesioned = (
        saturate(tissue.build_spin_system(), np.array([3.5]), 1.0, 2.5, 7, 0.7)[0]
        for tissue in (TISSUES["grey"], STAGES["2h"].apply_to_tissue(TISSUES["grey"]))
    )
    assert 0.01 < lesioned - healthy < 0.03
