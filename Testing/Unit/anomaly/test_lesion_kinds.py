import numpy as np
import pytest

from spinscout.anomaly.protocol import Protocol
from spinscout.anomaly.stroke_prior.lesion_spectra import KINDS, lesion_changes
from spinscout.anomaly.stroke_prior.pools import fitted_tissues, spectra
from spinscout.simulate.bloch import saturate
from spinscout.simulate.cest.tissues import STAGES, TISSUES

OFFSETS, POWERS = np.r_[-8, -6, -5:5.1:0.25, 6, 8], (0.7, 2.0)
PROTOCOL = Protocol((tuple(OFFSETS),) * 2, POWERS, 3.0, 7.0, None)


def bloch_mcconnell(tissue):
    return np.concatenate([saturate(tissue.build_spin_system(), OFFSETS, b1_ut, 3.0, 7.0, 1.0) for b1_ut in POWERS])


def test_the_fit_finds_the_amide_pool_of_a_bloch_mcconnell_spectrum():
    grey = TISSUES["grey"].scale_parameters({"amide": 1.8, "base_catalysis": 0.7})
    tissues, away = fitted_tissues(PROTOCOL, bloch_mcconnell(grey)), np.tile(np.abs(OFFSETS) > 0.6, 2)
    assert np.abs(spectra(tissues, PROTOCOL).mean(axis=0) - bloch_mcconnell(grey))[away].max() < 0.002
    assert np.median(tissues["amide_ppm"]) == pytest.approx(3.6, abs=0.02)
    assert np.median(tissues["amide"] * tissues["amide_k"]) == pytest.approx(grey.amide * 35, rel=0.15)


@pytest.mark.parametrize("protocol", [PROTOCOL, Protocol(PROTOCOL.offsets_ppm, (None, None), None, None, None)])
@pytest.mark.parametrize("stage", STAGES)
def test_one_kind_predicts_each_stage_of_a_stroke_also_on_an_unstated_protocol(protocol, stage):
    healthy = bloch_mcconnell(TISSUES["grey"])
    change = bloch_mcconnell(STAGES[stage].apply_to_tissue(TISSUES["grey"])) - healthy
    means = lesion_changes(protocol, fitted_tissues(protocol, healthy)).mean(axis=1)
    assert max(np.corrcoef(mean, change)[0, 1] for mean in means) > 0.9


@pytest.mark.parametrize("offsets", [(0.0, 0.1, 0.2, 0.3), (3.0, 3.5, 4.0, 4.5), (-40.0, -20.0, 20.0, 40.0)])
@pytest.mark.parametrize("relative_to_ppm", [None, 45.0])
def test_any_offsets_give_changes_of_a_few_percent(offsets, relative_to_ppm):
    protocol = Protocol((offsets,), (None,), None, None, relative_to_ppm)
    changes = lesion_changes(protocol, fitted_tissues(protocol, 1 - 0.9 / (1 + np.square(offsets))))
    assert len(changes) == len(KINDS)
    assert 1e-4 < np.abs(changes).max() < 0.3
