"""The options of `train_network`."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from eitbench.interface.method import Settings


class TrainingSettings(Settings):
    """The options of `train_network`. Extend this class with a network's own settings."""

    #: The number of optimisation steps.
    steps: PositiveInt = 2000
    #: The batch size.
    batch: PositiveInt = 32
    #: "muon" applies Muon to wide linear and convolution layers, and Adam to all other weights.
    optimiser: Literal["adam", "adamw", "muon"] = "adamw"
    #: The peak learning rate.
    rate: PositiveFloat = 1e-3
    #: The optimiser's weight decay.
    weight_decay: NonNegativeFloat = 0
    #: The number of steps over which the learning rate rises linearly to `rate`.
    warmup: NonNegativeInt = 50
    #: The learning-rate schedule. "linear" decays to zero at the last step.
    schedule: Literal["constant", "linear", "plateau"] = "linear"
    #: The maximum gradient norm; 0 disables clipping.
    clip: NonNegativeFloat = 1
    #: The decay of the weights' exponential moving average; 0 disables the average.
    ema: float = Field(0, ge=0, lt=1)
    #: The number of evenly spaced validations. The weights of the best one are kept.
    checks: PositiveInt = 10
    #: The number of samples in each validation.
    validation: PositiveInt = 200
    #: The number of validations without improvement after which "plateau" halves the rate.
    plateau: PositiveInt = 20
    #: The number of validations without improvement after which training stops; 0 for never.
    patience: NonNegativeInt = 0
    #: Whether samples get random rotations and reflections, if the dataset is symmetric.
    augment: bool = True
    #: Whether matrix products use bfloat16, on hardware that supports it. A network with complex
    #: parameters always trains in float32.
    bfloat16: bool = True
    #: Whether a GPU captures the whole step as a CUDA graph. The loss's Python code then runs
    #: only in the first steps, so it must keep no counter and use no generator but torch's.
    cuda_graph: bool = False
    #: Whether the network is compiled with `torch.compile` for training on a GPU.
    compile: bool = False
    #: The number of samples to request from `like_the_instrument`, on a measured task.
    simulations: NonNegativeInt = 0
