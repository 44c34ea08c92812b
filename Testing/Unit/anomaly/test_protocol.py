import numpy as np
import pytest
from Unit.anomaly import toy

from spinscout.anomaly.protocol import Protocol
from spinscout.errors import InputError

PROTOCOL = Protocol.of(toy.exam(0))


def test_a_margin_is_left_out_at_each_end():
    assert PROTOCOL.offsets_ppm == (tuple(toy.OFFSETS[1:-1]),)


def test_another_sampling_of_the_same_range_is_resampled():
    same, finer = (
        toy.sample(PROTOCOL, toy.exam(1, offsets=one, noise=0)) for one in (toy.OFFSETS, np.linspace(-6, 6, 70))
    )
    np.testing.assert_allclose(finer.values, same.values, atol=2e-3)


def test_the_noise_is_measured():
    assert np.median(toy.sample(PROTOCOL, toy.exam(1, noise=0.02)).noise) == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"field_t": 9.4}, "field is 9.4 T, not 7 T"),
        ({"time_s": 2.0}, "time is 2 s, not 3 s"),
        ({"powers": (2.0,)}, "is 2 uT, not 1 uT"),
        ({"powers": (1.0, 2.0)}, "is 1 uT, 2 uT, not 1 uT"),
        ({"offsets": np.arange(0, 6.1, 0.5)}, "span 0 to 6 ppm"),
        ({"offsets": np.array([-6, -5.5, 5.5, 6])}, "gaps"),
        ({"offsets": toy.OFFSETS[abs(toy.OFFSETS - 3.5) > 0.6]}, "gaps, as at 3 ppm"),
        ({"relative": True}, "normalised by the frames at 6 ppm"),
    ],
)
def test_another_protocol_is_refused_with_the_difference_named(change, named):
    with pytest.raises(InputError, match=named):
        toy.sample(PROTOCOL, toy.exam(1, **change))


def test_a_nominal_field_matches_the_exact_one():
    assert toy.sample(PROTOCOL, toy.exam(1, field_t=7.05)).usable.all()


def test_a_line_as_narrow_as_the_sampling_is_not_a_spoilt_frame():
    offsets = np.arange(-6, 6.1, 0.25)
    spectra = toy.exam(0, offsets=offsets, noise=0.001)
    spectra.powers[0].values[:, offsets == 3.5] -= 0.04 + 0.018 * toy.X[toy.MASK, None] / toy.X[toy.MASK].std() / 1.3
    assert np.isfinite(toy.sample(Protocol.of(spectra), spectra).values).all()


def test_released_protocol_accepts_a_pulse_train_with_the_same_total_pulse_time():
    pulsed = toy.exam(1, time_s=6.0, duty_cycle=0.5)
    assert toy.sample(PROTOCOL, pulsed).usable.all()
    with pytest.raises(InputError, match=r"duty cycle is 0\.90, not 0\.50"):
        toy.sample(Protocol.of(pulsed), toy.exam(1, time_s=6.0, duty_cycle=0.9))
