"""Nonlinear generalized canonical correlation analysis (Takane and Oshima-Takane, 2002).

Module k is a network with inputs x_k, hidden weights V_k, last hidden activations h_k, output
weights W_k (its head) and centred outputs o_k = W_k (h_k − E h_k). With E the weighted mean over
rows, m_k = 1 on the rows that block k has, and shares ω_k that sum to 1, the solvers minimise

    g = Σ_k ω_k g_k,    g_k = E m_k ‖f − o_k‖² + penalty_k(V_k, W_k),

over the weights and the common variates f, subject to E m f f' = I and E m f = 0, where
m = Σ_k ω_k m_k. The best f is a fixed matrix times the consensus Σ_k ω_k m_k o_k / m, so it is
never stored: any chunk of rows can rebuild its part. Where every module is linear, m is 1, as in
GCCA.

Shapes: B members of a batch, K modules in groups of M, n rows, p inputs, h units, H components,
P hidden weights of one module, Q activations of all modules. An array that all members share has
a leading axis of 1. Rows are the last axis. Inputs and activations end with a constant 1, which
carries the next layer's bias. Gradients and curvatures are those of g_k / 2.
"""
