"""Importing the extension registers its ops."""

import torch

from sample_torch_op import _C  # noqa: F401

cube = torch.ops.sample.cube
records_gradients = torch.ops.sample.records_gradients
