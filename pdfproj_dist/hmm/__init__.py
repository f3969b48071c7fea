"""Hidden Markov models: their forms, training and scoring. Arrays in, arrays out."""
