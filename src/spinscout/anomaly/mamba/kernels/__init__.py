"""The selective scan and the fused Mamba block in torch, numba and Triton."""
