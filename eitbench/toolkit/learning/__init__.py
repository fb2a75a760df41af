"""Building blocks of learned methods: the training loop, Gaussian conditioning and readouts."""
