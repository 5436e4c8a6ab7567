"""Forage's GPU kernels, in Triton. docs/gpu.md says how they are compiled, embedded and checked.

Activations and weights are bf16, logits are f32, and every sum is made in f32. Every tensor is contiguous.
"""
