"""RGCCA and MGCCA: maximise Σ_jk c_jk g(y_j'y_k), with y_j = A_j a_j and a_j'M_j a_j = 1.

A_j is block j, preprocessed and divided by √N, so that inner products of scores are covariances.
M_j = τ_j I + (1 − τ_j) A_j'A_j. See Tenenhaus, Tenenhaus and Groenen (2017) and Gloaguen et al.
(2018). Vectors are rows, so that many of them meet one matrix in one product.

Shapes, throughout the package:

B   members of the batch: reweightings, candidate settings or permutations. An array whose
    leading axis is 1 is shared by all members.
S   starts of each member.
J   blocks, a superblock last; H components.
n   rows; p variables of a block; P of all blocks.
m   the length of a score: n, or P once tall data are reduced to a root of their covariance.
R   the rank of a tensor's weights.
"""
