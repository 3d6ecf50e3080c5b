"""Information gain over noise levels, numbers of observations and model settings."""
