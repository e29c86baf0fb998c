"""Large problems, solved in a growing subspace.

Confining a block's weights to orthonormal directions V (k × p) leaves an ordinary small problem in
the scores S = VA', with the same τ, design, scheme and deflation. Its solution a is optimal for
the whole block if A'u = τa, where u is the block's target less (1 − τ) times its score. Within V
that holds already. So one pass gives the residual, which is the part of A'u outside V, and a second
pass adds it to V. This is Davidson's method, with the existing solvers in place of its small
eigenproblem.

k   directions of a block; K of all blocks.
G   residuals of a block: one for each component, and as many again for a superblock.
"""
