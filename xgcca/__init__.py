"""Generalized canonical correlation analysis for matrix, tensor and nonlinear blocks."""
