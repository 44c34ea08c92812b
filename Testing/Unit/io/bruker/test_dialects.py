import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.bruker.dialects import DIALECTS
from spinscout.io.scan import Role

HZ = ph.OFFSETS_HZ
PPM = ph.OFFSETS_PPM
SAT_TRANS = {
    "Method": "<Bruker:RARE>",
    "PVM_SatTransOnOff": "On",
    "PVM_SatTransPulse": (100, *ph.PULSE[1:]),
    "PVM_SatTransNPulses": 20,
    "PVM_SatTransPulseAmpl_uT": 1.5,
    "PVM_SatTransRefScan": "Off",
}
PRESAT = {"Method": "CEST_FISP", "PresatPulse": (2000, 0.4, 1.5 * 42.577478 * 360 * 2, 29.7, "<bp32.exc>")}
METHODS = [
    *(
        (name, "Hz", ph.build_mag_trans_method(**{name: HZ}))
        for name in ("MT_Offsets_NoM0", "PVM_MagTransFL", "SatFreqList", "SatFrqList", "CESTSatFrq", "Cest_Offsets")
    ),
    ("CEST_FreqListPPM", "ppm", ph.build_mag_trans_method(CEST_FreqListPPM=PPM)),
    ("CestArray", "Hz", PRESAT | {"CestArray": HZ}),
    (
        "Fp_SatOffsetHz",
        "Hz",
        {"Method": "fp", "Fp_SatOffsetHz": HZ, "Fp_SatOffset": PPM, "Fp_SatPows": [1.5] * 6, "Fp_SatDur": [2000] * 6},
    ),
    ("PVM_SatTransFreqValues", "Hz", SAT_TRANS | {"PVM_SatTransFreqValues": HZ, "PVM_SatTransFreqUnit": "unit_hz"}),
    (
        "PVM_SatTransFreqValues",
        "ppm",
        SAT_TRANS | {"PVM_SatTransFreqValues": PPM, "PVM_SatTransFreqUnit": "unit_ppm", "PVM_SatTransFL": HZ},
    ),
    (
        "PVM_SatTransFL",
        "Hz",
        SAT_TRANS | {"PVM_SatTransFreqValues": [1500], "PVM_SatTransFreqUnit": "unit_hz", "PVM_SatTransFL": HZ},
    ),
    ("ACQ_O2_list", "Hz", ph.build_mag_trans_method(ACQ_O2_list=HZ)),
]


@pytest.fixture
def open_scan(tmp_path):
    def read(method, frames=6, groups=None, acqp=None, **settings):
        return ph.open_scan(
            ph.write_bruker(tmp_path / "5", ph.build_phantom(frames), method, acqp, groups=groups), **settings
        )

    return read


@pytest.mark.parametrize(("origin", "unit", "method"), METHODS, ids=[f"{row[0]}-{row[1]}" for row in METHODS])
def test_dialect_provides_offsets_b1_and_time_for_two_cycles(open_scan, origin, unit, method):
    scan = open_scan(method, frames=12)
    assert (scan.role, scan.offset_origin, scan.offset_unit) == (Role.CEST, origin, unit)
    np.testing.assert_allclose(scan.saturation.offsets_ppm, np.tile(PPM, 2))
    np.testing.assert_allclose(scan.saturation.b1_ut, 1.5)
    assert scan.saturation.time_s == pytest.approx(2)
    assert scan.saturation.field_t == pytest.approx(7.046, abs=1e-3)


def test_every_dialect_has_a_test_case():
    tested = {origin for origin, *_ in METHODS} | {"Fp_SatOffset", "PVM_MagTransOffset"}
    assert tested == {dialect.parameter for dialect in DIALECTS}


def test_fp_sat_offset_requires_unit_and_has_per_frame_b1(open_scan):
    method = {"Method": "fp", "Fp_SatOffset": PPM, "Fp_SatPows": [0, 1, 1, 2, 2, 3]}
    with pytest.raises(InputError, match="Fp_SatOffset could be in Hz or ppm"):
        open_scan(method).load_series()
    saturation = open_scan(method, offset_parameter="Fp_SatOffset:ppm").saturation
    np.testing.assert_allclose([saturation.offsets_ppm, saturation.b1_ut], [PPM, method["Fp_SatPows"]])


def test_offset_parameter_option_selects_unknown_parameter(open_scan):
    with pytest.raises(InputError, match="no known parameter lists its offsets"):
        open_scan(ph.build_mag_trans_method(MyList=HZ)).load_series()
    scan = open_scan(ph.build_mag_trans_method(MyList=HZ), offset_parameter="MyList:hz")
    np.testing.assert_allclose(scan.saturation.offsets_ppm, PPM)


@pytest.mark.parametrize(("option", "cause"), [("MyList", "unit is missing"), ("MyLsit:Hz", "no offsets in MyLsit")])
def test_invalid_offset_parameter_is_rejected(open_scan, option, cause):
    with pytest.raises(InputError, match=cause):
        open_scan(ph.build_mag_trans_method(PPM, MyList=-HZ), offset_parameter=option)


def test_working_frequency_takes_precedence_over_basic_frequency(open_scan):
    scan = open_scan(ph.build_mag_trans_method(PPM, PVM_FrqWork=[600, 0, 0]))
    np.testing.assert_allclose(scan.saturation.offsets_ppm, PPM / 2)


@pytest.mark.parametrize(
    "method",
    [
        ph.build_mag_trans_method(PPM, switch="Off"),
        ph.build_mag_trans_method(switch="Off", PVM_MagTransFL=HZ),
        SAT_TRANS | {"PVM_SatTransOnOff": "Off", "PVM_SatTransFreqValues": HZ, "PVM_SatTransFL": HZ},
        {"Method": "RARE", "ACQ_O2_list": [-13306.5]},
        {"Method": "RARE", "ACQ_O2_list": [-900, 0, 900]},  # one for each slice
    ],
)
def test_unused_frequency_parameters_are_ignored(open_scan, method):
    with pytest.raises(InputError, match="not a CEST scan"):
        open_scan(method).load_series()


def test_sequence_offsets_take_precedence_over_second_channel(open_scan):
    assert open_scan(ph.build_mag_trans_method(PPM), acqp={"ACQ_O2_list": -HZ}).offset_origin == "MT_Offsets_NoM0"


def test_conflicting_offset_parameters_are_reported(open_scan):
    with pytest.raises(InputError, match="MT_Offsets_NoM0 and SatFreqList give different offsets"):
        open_scan(ph.build_mag_trans_method(PPM, SatFreqList=-HZ)).load_series()


@pytest.mark.parametrize("default_hz", [0, 100_000])
def test_unused_default_does_not_mask_aborted_sweep(open_scan, default_hz):
    with pytest.raises(InputError, match="6 offsets in MT_Offsets_NoM0 do not match its 4 frames"):
        open_scan(ph.build_mag_trans_method(PPM, PVM_MagTransOffset=default_hz), frames=4).load_series()


@pytest.mark.parametrize(
    ("method", "frames", "ppm"),
    [
        (ph.build_mag_trans_method(PVM_MagTransOffset=1050), 1, 3.5),  # with the unused default PVM_MagTransFL=0
        (ph.build_mag_trans_method(), 1, 0),
        (PRESAT | {"CestArray": [-1050]}, 1, -3.5),
        (ph.build_mag_trans_method([3.5]), 3, 3.5),
        (ph.build_mag_trans_method(CEST_FreqListPPM=[300]), 3, 300),
    ],
)
def test_single_offset_scan_is_read(open_scan, method, frames, ppm):
    np.testing.assert_allclose(open_scan(method, frames).load_series().saturation.offsets_ppm, [ppm] * frames)


@pytest.mark.parametrize("position", [0, 5])
def test_pv360_reference_frame_is_identified_by_zero_power(open_scan, position):
    method = SAT_TRANS | {
        "PVM_SatTransRefScan": "On",
        "PVM_SatTransFreqUnit": "unit_ppm",
        "PVM_SatTransFreqValues": PPM[1:],
        "PVM_SatTransFL": np.insert(HZ[1:], position, 777),
        "PVM_SatTransPowerList": np.insert([4.4] * 5, position, 0),
    }
    saturation = open_scan(method, frames=12).saturation
    assert np.flatnonzero(saturation.is_reference).tolist() == [position, position + 6]
    np.testing.assert_allclose(saturation.offsets_ppm[~saturation.is_reference], np.tile(PPM[1:], 2))
    with pytest.raises(InputError, match="does not identify the reference frame"):
        open_scan(method | {"PVM_SatTransPowerList": [4.4] * 6}).load_series()


def test_offsets_are_broadcast_along_frame_group_of_equal_size(open_scan):
    scan = open_scan(ph.build_mag_trans_method(PPM), 12, [("FG_SLICE", 3), ("FG_CYCLE", 2), ("FG_MOVIE", 6)])
    np.testing.assert_allclose(scan.saturation.offsets_ppm, np.repeat(PPM, 2))


@pytest.mark.parametrize(("kind", "cause"), [("FG_ECHO", "2 echoes at each offset"), ("FG_COIL", "each of 2 coils")])
def test_multiple_echoes_or_coils_per_offset_are_rejected(open_scan, kind, cause):
    with pytest.raises(InputError, match=cause):
        open_scan(ph.build_mag_trans_method(PPM), 12, [(kind, 2), ("FG_SLICE", 3), ("FG_CYCLE", 6)]).load_series()
