"""crash_training.py COPY [stray] [label]: a stray write or a bad label in step 4. COPY gets the state before it."""
import sys

import torch
from torch import nn

model = nn.Sequential(nn.Embedding(50, 3000), nn.Linear(3000, 2000), nn.BatchNorm1d(2000), nn.Linear(2000, 50)).cuda()
model[2].eval()
model.register_buffer("halves", torch.randn(7, 5, device="cuda").bfloat16().t()[1:])
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.arange(8, device="cuda")
for step in range(5):
    if step == 3:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, sys.argv[1])
    if step == 3 and "stray" in sys.argv:
        nowhere = torch._C._construct_storage_from_data_pointer(tokens.data_ptr() + 2**40, tokens.device, 4096)
        torch.empty(0, device="cuda").set_(nowhere).index_fill_(0, tokens, 1)  # MARK stray
    loss = nn.functional.cross_entropy(model(tokens), tokens + 50 * (step == 3 and "label" in sys.argv))  # MARK fault
    print(loss.item())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
