# A DataLoader whose samples are cheap and whose batches are 37 MiB, as with decoded images or video.
import time, torch
class Images(torch.utils.data.Dataset):
    def __len__(self): return 64 * 100
    def __getitem__(self, i): return torch.full((3, 224, 224), float(i))
torch.set_num_threads(1)
start, total = time.perf_counter(), 0.0
for batch in torch.utils.data.DataLoader(Images(), batch_size=64, num_workers=2):
    total += float(batch[:, 0].mean()) + float(batch.amax())
print(f"metric={time.perf_counter() - start:.3f}")
