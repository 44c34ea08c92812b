"""Registration, diffusion and relaxation maps, and region statistics."""
