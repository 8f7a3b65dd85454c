"""Measuring the models on the rows that a party holds back, and sharing no more of that than is safe."""
