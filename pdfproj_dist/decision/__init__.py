"""From likelihoods and statistics to labels and probabilities. Arrays in, arrays out."""
