"""A variational autoencoder whose decoder is the generator of a GAN (Larsen et al. 2016), and its training loop."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from spinscout.compute.optimiser import Trainer
from spinscout.core.progress import ProgressCallback, ProgressEvent

_KERNEL_SIZE = 4  # with a stride of 2 and a padding of 1, each convolution halves the image size
_DISCRIMINATOR_HIDDEN_SIZE = 64
_LOG_VARIANCE_RANGE = (-12, 6)  # keeps the exponential finite
_ADAM_BETAS = (0.5, 0.999)  # the standard for GANs (Radford et al. 2016)
_WARMUP_STEPS = 20
_DECAY_FRACTION = 0.5  # of the steps, during which the learning rate falls linearly to 0
_PROGRESS_INTERVAL_STEPS = 10


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The architecture and the training parameters. Loss weights are relative to the KL divergence.

    Attributes:
        hidden_channels: The output channels of the three convolutions.
        negative_slope: The slope of the leaky ReLUs.
        latent_size: The length of a latent code.
        learning_rates: Adam's rates for the encoder, the decoder and the discriminator.
        uses_schedule: Whether the rates have a warm-up and a decay.
        batch_size: Images per step.
        feature_weight: The weight of the squared error in the discriminator's last convolution.
        pixel_weight: The weight of the squared error in the image.
        adversarial_weight: The weight of the decoder's adversarial loss.
    """

    hidden_channels: tuple[int, int, int]
    negative_slope: float
    latent_size: int
    learning_rates: tuple[float, float, float]
    uses_schedule: bool
    batch_size: int
    feature_weight: float
    pixel_weight: float
    adversarial_weight: float


class VaeGanNetwork(nn.Module):
    """The encoder, decoder and discriminator.

    Each loss takes (scan, channel, x, y) `images` and (2, scan, latent) standard normal `noise`, whose first part
    samples the posterior and whose second part samples the prior.
    """

    def __init__(self, hyperparameters: Hyperparameters, channel_count: int, image_size: int) -> None:
        super().__init__()
        self.hyperparameters = hyperparameters
        slope = hyperparameters.negative_slope
        latent_size = hyperparameters.latent_size
        channels = [channel_count, *hyperparameters.hidden_channels]
        bottleneck_size = image_size // 2 ** len(hyperparameters.hidden_channels)
        bottleneck_shape = (channels[-1], bottleneck_size, bottleneck_size)
        feature_count = math.prod(bottleneck_shape)

        self.encoder = nn.Sequential(*_build_feature_layers(channels, slope), nn.Linear(feature_count, 2 * latent_size))
        self.decoder = nn.Sequential(nn.Linear(latent_size, feature_count), nn.Unflatten(1, bottleneck_shape))
        for in_channels, out_channels in itertools.pairwise(reversed(channels)):
            self.decoder.append(nn.LeakyReLU(slope))
            self.decoder.append(nn.ConvTranspose2d(in_channels, out_channels, _KERNEL_SIZE, stride=2, padding=1))
        self.discriminator_body = nn.Sequential(*_build_feature_layers(channels, slope))
        self.discriminator_head = nn.Sequential(
            nn.Linear(feature_count, _DISCRIMINATOR_HIDDEN_SIZE),
            nn.LeakyReLU(slope),
            nn.Linear(_DISCRIMINATOR_HIDDEN_SIZE, 1),
        )
        for layer in (*self.encoder, *self.discriminator_body):
            if isinstance(layer, nn.Conv2d):  # torch's default initialisation attenuates the signal at each layer
                nn.init.kaiming_normal_(layer.weight, slope)

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the (scan, latent) posterior means."""
        return self.encoder(images)[:, : self.hyperparameters.latent_size]

    def compute_encoder_loss(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the KL divergence plus the reconstruction loss."""
        codes, kl_divergence = self._sample_posterior(images, noise[0])
        reconstructions = self.decoder(codes)
        features = self.discriminator_body(reconstructions)
        return kl_divergence + self._compute_reconstruction_loss(images, reconstructions, features)

    def compute_decoder_loss(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the reconstruction loss plus the non-saturating adversarial loss."""
        count = len(images)
        generated = self._generate_images(images, noise)
        features = self.discriminator_body(generated)
        reconstruction_loss = self._compute_reconstruction_loss(images, generated[:count], features[:count])
        adversarial_loss = softplus(-self.discriminator_head(features)).mean()
        return reconstruction_loss + self.hyperparameters.adversarial_weight * adversarial_loss

    def compute_discriminator_loss(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the binary cross-entropy of real against generated images."""
        with torch.no_grad():
            generated = self._generate_images(images, noise)
        logits = self.discriminator_head(self.discriminator_body(torch.cat([images, generated])))
        return softplus(-logits[: len(images)]).mean() + softplus(logits[len(images) :]).mean()

    def _sample_posterior(self, images: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return a code for each image, and the posterior's mean KL divergence from the prior."""
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        log_variance = log_variance.clamp(*_LOG_VARIANCE_RANGE)
        kl_divergence = 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).sum(dim=1).mean()
        return mean + noise * (0.5 * log_variance).exp(), kl_divergence

    def _compute_reconstruction_loss(self, images: Tensor, reconstructions: Tensor, features: Tensor) -> Tensor:
        with torch.no_grad():
            target_features = self.discriminator_body(images)
        feature_error = (features - target_features).square().sum()
        pixel_error = (reconstructions - images).square().sum()
        loss = self.hyperparameters.feature_weight * feature_error + self.hyperparameters.pixel_weight * pixel_error
        return loss / len(images)

    def _generate_images(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the reconstructions, followed by as many samples from the prior."""
        with torch.no_grad():
            posterior_codes, _ = self._sample_posterior(images, noise[0])
            codes = torch.cat([posterior_codes, noise[1]])
        return self.decoder(codes)


def train_network(
    network: VaeGanNetwork,
    images: Tensor,
    *,
    augment: Callable[[Tensor], Tensor],
    epochs: int,
    progress: ProgressCallback,
) -> None:
    """Train `network` in place. Batches and noise are drawn on the CPU, so they do not depend on the device."""
    hyperparameters = network.hyperparameters
    discriminator_parameters = [*network.discriminator_body.parameters(), *network.discriminator_head.parameters()]
    trainers = [
        Trainer(network.encoder.parameters(), network.compute_encoder_loss, _ADAM_BETAS),
        Trainer(network.decoder.parameters(), network.compute_decoder_loss, _ADAM_BETAS),
        Trainer(discriminator_parameters, network.compute_discriminator_loss, _ADAM_BETAS),
    ]
    shuffled_indices = itertools.chain.from_iterable(torch.randperm(len(images)).tolist() for _ in itertools.count())
    step_count = math.ceil(epochs * len(images) / hyperparameters.batch_size)
    for step in range(step_count):
        batch = augment(images[list(itertools.islice(shuffled_indices, hyperparameters.batch_size))])
        noise = torch.randn(2, hyperparameters.batch_size, hyperparameters.latent_size)
        rate_factor = 1.0
        if hyperparameters.uses_schedule:
            rate_factor = min(1.0, (step + 1) / _WARMUP_STEPS, (1 - step / step_count) / _DECAY_FRACTION)
        encoder_loss, *_ = [
            trainer.step(rate_factor * rate, batch, noise)
            for trainer, rate in zip(trainers, hyperparameters.learning_rates, strict=True)
        ]
        if step % _PROGRESS_INTERVAL_STEPS == 0:
            progress(ProgressEvent(step / step_count, "Training", float(encoder_loss)))


def _build_feature_layers(channels: list[int], negative_slope: float) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_channels, out_channels in itertools.pairwise(channels):
        layers.append(nn.Conv2d(in_channels, out_channels, _KERNEL_SIZE, stride=2, padding=1))
        layers.append(nn.LeakyReLU(negative_slope))
    return [*layers, nn.Flatten()]
