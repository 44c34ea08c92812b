"""Tissue values for a rat at 7 T, how they vary, and how a stroke changes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from spinscout.physics.bloch_mcconnell import Pool, SpinSystem

NORMAL_PH = 7.05


@dataclass(frozen=True)
class Tissue:
    """A tissue's relaxation, diffusion and exchange parameters."""

    density: float  # relative to water
    t1_s: float
    t2_s: float
    adc_mm2_s: float
    mt: float = 0  # this and the next four are proton fractions
    amide: float = 0
    amine: float = 0
    guanidinium: float = 0
    noe: float = 0
    base_catalysis: float = 1  # 10^(pH - 7.05): amide and guanidinium exchange are proportional to it
    shift_ppm: float = 0

    def scale_parameters(self, factors: Mapping[str, float]) -> "Tissue":
        """Return a copy with each field named in `factors` multiplied by its factor."""
        return replace(self, **{name: getattr(self, name) * factor for name, factor in factors.items()})

    def build_spin_system(self) -> SpinSystem:
        """Build the tissue's Bloch-McConnell spin system."""
        pools = (
            Pool(3.6, self.amide, 50 * self.base_catalysis, 0.003),
            # Slowing amines would sharpen their line until acidosis lowered Z(3.5 ppm); in vivo it rises by 1-2%.
            Pool(3.0, self.amine, 5000, 0.01),
            Pool(2.0, self.guanidinium, 500 * self.base_catalysis, 0.01),
            Pool(-3.3, self.noe, 20, 0.0005),
        )
        semisolid = Pool(-2.3, self.mt, 25, 50e-6)
        return SpinSystem(self.t1_s, self.t2_s, tuple(pool for pool in pools if pool.fraction), semisolid)


TISSUES = {
    "grey": Tissue(0.83, 1.90, 0.055, 0.75e-3, 0.08, 0.0012, 0.0030, 0.0003, 0.009),
    "white": Tissue(0.72, 1.65, 0.047, 0.68e-3, 0.12, 0.0010, 0.0022, 0.00025, 0.012),
    "csf": Tissue(1.00, 3.50, 0.200, 2.60e-3, 0.003, 0.0001),
    "muscle": Tissue(0.70, 1.80, 0.026, 1.30e-3, 0.10, 0.0008, 0.0008, 0.0009, 0.005),
    "fat": Tissue(0.55, 0.55, 0.045, 0.10e-3, shift_ppm=-3.4),
}
PARENCHYMA = ("grey", "white")

# Relative SDs: between animals, and between locations within one brain.
BETWEEN_ANIMALS = {
    "t1_s": 0.04, "t2_s": 0.05, "mt": 0.05, "amide": 0.08, "amine": 0.08, "guanidinium": 0.08, "noe": 0.05,
    "base_catalysis": 0.07,
}  # fmt: skip
WITHIN_BRAIN = {
    "t1_s": 0.03,
    "t2_s": 0.04,
    "mt": 0.05,
    "amide": 0.08,
    "amine": 0.08,
    "noe": 0.05,
    "base_catalysis": 0.07,
}


@dataclass(frozen=True)
class Stage:
    """A lesion at full severity."""

    ph: float
    factors: Mapping[str, float]

    def apply_to_tissue(self, tissue: Tissue) -> Tissue:
        """Return `tissue` with this stage's changes."""
        return tissue.scale_parameters({**self.factors, "base_catalysis": 10 ** (self.ph - NORMAL_PH)})


# Acidosis comes first. After reperfusion pH partly recovers, while oedema raises T1 and T2 and dilutes the MT pool.
STAGES = {
    "2h": Stage(6.50, {"t1_s": 1.02, "adc_mm2_s": 0.62}),
    "6h": Stage(6.65, {"t1_s": 1.08, "t2_s": 1.10, "mt": 0.94, "adc_mm2_s": 0.60}),
    "24h": Stage(6.85, {"t1_s": 1.20, "t2_s": 1.35, "mt": 0.80, "noe": 0.88, "density": 1.05, "adc_mm2_s": 0.65}),
}
