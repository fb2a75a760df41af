"""Samplers. Each turns a denoiser D(x, σ) and a source of standard normal noise into a sample."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]
NoiseSource = Callable[[], Tensor]


def compute_noise_levels(
    steps: int, sigma_max: float = 80, sigma_min: float = 0.002, rho: float = 7
) -> list[float]:
    """Return EDM's schedule (Karras and others 2022, eq. 5), ending at zero."""
    start, end = sigma_max ** (1 / rho), sigma_min ** (1 / rho)
    return [*(np.linspace(start, end, steps) ** rho).tolist(), 0]


def sample_heun(denoise: Denoiser, draw_noise: NoiseSource, sigmas: list[float]) -> Tensor:
    """EDM's deterministic second-order sampler (its algorithm 1)."""
    x = sigmas[0] * draw_noise()
    for sigma, next_sigma in pairwise(sigmas):
        slope = (x - denoise(x, sigma)) / sigma
        if next_sigma > 0:
            euler_step = x + (next_sigma - sigma) * slope
            slope = (slope + (euler_step - denoise(euler_step, next_sigma)) / next_sigma) / 2
        x = x + (next_sigma - sigma) * slope
    return x


def sample_ddpm(denoise: Denoiser, draw_noise: NoiseSource, sigmas: list[float]) -> Tensor:
    """The paper's algorithm 2, with ᾱ = 1 / (1 + σ²) and the score taken from the denoiser."""
    y = draw_noise()
    for sigma, next_sigma in pairwise(sigmas):
        alpha_bar = 1 / (1 + sigma**2)
        alpha = alpha_bar * (1 + next_sigma**2)
        score = (alpha_bar**0.5 * denoise(y / alpha_bar**0.5, sigma) - y) / (1 - alpha_bar)
        noise_std = math.sqrt(max(0, (alpha - alpha_bar) * (1 - alpha) / (1 - alpha_bar)))
        y = (y + (1 - alpha) * score + noise_std * draw_noise()) / alpha**0.5  # eq. 10
    return y


def sample_few_step(denoise: Denoiser, draw_noise: NoiseSource, sigmas: list[float]) -> Tensor:
    """Second order at one evaluation a step: the denoiser is extrapolated linearly in log σ."""
    x = sigmas[0] * draw_noise()
    previous_sigma, previous_denoised = sigmas[0], None
    for sigma, next_sigma in pairwise(sigmas):
        target = denoised = denoise(x, sigma)
        if previous_denoised is not None and next_sigma > 0:
            extrapolation = math.log(sigma / next_sigma) / math.log(previous_sigma / sigma) / 2
            target = denoised + extrapolation * (denoised - previous_denoised)
        x = target + next_sigma / sigma * (x - target)
        previous_sigma, previous_denoised = sigma, denoised
    return x


SAMPLERS = {"heun": sample_heun, "ddpm": sample_ddpm, "few-step": sample_few_step}
