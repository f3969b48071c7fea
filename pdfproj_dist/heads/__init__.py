"""From evidence to labels and probabilities. Arrays in, arrays out."""
