"""Finding events in a stream of audio, and scoring them. Arrays in, arrays out."""
