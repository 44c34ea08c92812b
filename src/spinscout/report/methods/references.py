"""The publications that the methods text cites, by citation key."""

REFERENCES = {
    "iris": "Chen C, Liu Y, Park SW, Li J, Chan KWY, Chan RH. Implicit regression in subspace for high-sensitivity "
    "CEST imaging. IEEE International Symposium on Biomedical Imaging 2024. arXiv:2407.06614.",
    "mppca": "Veraart J, Novikov DS, Christiaens D, Ades-aron B, Sijbers J, Fieremans E. Denoising of diffusion MRI "
    "using random matrix theory. NeuroImage 2016;142:394-406.",
    "mlsvd": "Chen L, Cao S, Koehler RC, van Zijl PCM, Xu J. High-sensitivity CEST mapping using a spatiotemporal "
    "correlation-enhanced method. Magn Reson Med 2020;84:3342-50. doi:10.1002/mrm.28380.",
    "WASSR": "Kim M, Gillen J, Landman BA, Zhou J, van Zijl PCM. Water saturation shift referencing (WASSR) for "
    "chemical exchange saturation transfer (CEST) experiments. Magn Reson Med 2009;61:1441-50.",
    "WASABI": "Schuenke P, Windschuh J, Roeloffs V, Ladd ME, Bachert P, Zaiss M. Simultaneous mapping of water shift "
    "and B1 (WASABI): application to field-inhomogeneity correction of CEST MRI data. Magn Reson Med 2017;77:571-80.",
    "b1": "Windschuh J, Zaiss M, Meissner JE, et al. Correction of B1-inhomogeneities for relaxation-compensated CEST "
    "imaging at 7 T. NMR Biomed 2015;28:529-37.",
    "mtrasym": "Zhou J, Payen JF, Wilson DA, Traystman RJ, van Zijl PCM. Using the amide proton signals of "
    "intracellular proteins and peptides to detect pH effects in MRI. Nat Med 2003;9:1085-90.",
    "fit": "Zaiss M, Schmitt B, Bachert P. Quantitative separation of CEST effect from magnetization transfer and "
    "spillover effects by Lorentzian-line-fit analysis of z-spectra. J Magn Reson 2011;211:149-55.",
    "inverse": "Zaiss M, Xu J, Goerke S, et al. Inverse Z-spectrum analysis for spillover-, MT-, and T1-corrected "
    "steady-state pulsed CEST-MRI: application to pH-weighted MRI of acute stroke. NMR Biomed 2014;27:240-52.",
    "mamba": "Gu A, Dao T. Mamba: linear-time sequence modeling with selective state spaces. 2023. arXiv:2312.00752.",
    "mamba-ae": "Mamba-AE: pixel-wise anomaly detection auto-encoder in chemical exchange saturation transfer magnetic "
    "resonance imaging. Quant Imaging Med Surg 2026;16:218. doi:10.21037/qims-2025-1952.",
    "mattes": "Mattes D, Haynor DR, Vesselle H, Lewellen TK, Eubank W. PET-CT image registration in the chest using "
    "free-form deformations. IEEE Trans Med Imaging 2003;22:120-8.",
    "apt": "Jin T, Wang P, Zong X, Kim SG. MR imaging of the amide-proton transfer effect and the pH-insensitive "
    "nuclear Overhauser effect at 9.4 T. Magn Reson Med 2013;69:760-70.",
    "plof": "Chen L, Zeng H, Xu X, et al. Investigation of the contribution of total creatine to the CEST Z-spectrum "
    "of brain using a knockout mouse model. NMR Biomed 2017;30:e3834.",
    "adc": "Meng X, Fisher M, Shen Q, Sotak CH, Duong TQ. Characterizing the diffusion/perfusion mismatch in "
    "experimental focal cerebral ischemia. Ann Neurol 2004;55:207-12.",
    "welch": "Welch BL. The generalization of 'Student's' problem when several different population variances are "
    "involved. Biometrika 1947;34:28-35.",
    "hedges": "Hedges LV. Distribution theory for Glass's estimator of effect size and related estimators. J Educ Stat "
    "1981;6:107-28.",
    "holm": "Holm S. A simple sequentially rejective multiple test procedure. Scand J Stat 1979;6:65-70.",
    "fdr": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful approach to "
    "multiple testing. J R Stat Soc B 1995;57:289-300.",
    "statsmodels": "Seabold S, Perktold J. Statsmodels: econometric and statistical modeling with Python. Proc 9th "
    "Python in Science Conference 2010:92-6.",
    "circularity": "Kriegeskorte N, Simmons WK, Bellgowan PSF, Baker CI. Circular analysis in systems neuroscience: "
    "the dangers of double dipping. Nat Neurosci 2009;12:535-40.",
}
