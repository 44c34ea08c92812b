"""The VAE-GAN that scores the appearance of perfusion maps."""
