import sample_torch_op
import torch

x = torch.tensor([2.0, 3.0], requires_grad=True)
y = sample_torch_op.cube(x)
y.sum().backward()
assert y.tolist() == [8, 27] and x.grad.tolist() == [12, 27]
with torch.no_grad():
    assert not sample_torch_op.records_gradients()
