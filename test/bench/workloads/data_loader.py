import torch
class Images(torch.utils.data.Dataset):
    def __len__(self): return 4096
    def __getitem__(self, i): return torch.full((3, 256, 256), float(i))
torch.set_num_threads(1)
loader = torch.utils.data.DataLoader(Images(), batch_size=64, num_workers=2)
recent, total = [], 0
for batch in loader:
    recent = recent[-11:] + [batch]
    total += batch.mean().item()
print(round(total))
